"""What the lowering and the extension both need to know about PyTorch's tensors."""

import functools
import sys
from collections.abc import Callable, Sequence

import torch
from torch._C._dynamo import guards

DTYPE_NAMES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float8_e4m3fn: "f8e4m3",
    torch.float8_e5m2: "f8e5m2",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}

Allocator = Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]


def allocators(on_gpu: bool) -> list[Allocator]:
    """Those of the host and of each GPU. Without `on_gpu`, the one GPU's memory is host memory."""
    host: Allocator = guards._empty_strided_cpu  # type: ignore[attr-defined]
    if not on_gpu:
        return [host, host]
    torch.cuda.init()
    if torch.cuda.device_count() == 1:
        # This one is quicker, but it knows only the current device.
        return [host, guards._empty_strided_cuda]  # type: ignore[attr-defined]
    return [host, *(_allocator_on(torch.device("cuda", index)) for index in range(torch.cuda.device_count()))]


def _allocator_on(device: torch.device) -> Allocator:
    return lambda sizes, strides, dtype: torch.empty_strided(sizes, strides, dtype=dtype, device=device)


def is_sole_owner(tensor: torch.Tensor, nbytes: int) -> bool:
    """Whether a tensor's memory has that size and came from PyTorch's allocator, and nothing else refers to it."""
    return type(tensor) is torch.Tensor and _ownership(tensor) == (*_of_a_new_tensor(), nbytes)


def _ownership(tensor: torch.Tensor) -> tuple[int, ...]:
    storage = tensor.untyped_storage()
    holders = tensor._use_count()  # type: ignore[attr-defined, unused-ignore]
    return (
        holders,
        torch._C._storage_Use_Count(storage._cdata),
        sys.getrefcount(storage),
        storage.resizable(),
        storage.nbytes(),
    )


@functools.cache
def _of_a_new_tensor() -> tuple[int, ...]:
    return _ownership(guards._empty_strided_cpu((1,), (1,), torch.uint8))[:-1]  # type: ignore[attr-defined]


def restrided(tensor: torch.Tensor, strides: Sequence[int]) -> torch.Tensor:
    """A copy with the given strides, at the start of its own memory."""
    result = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device)
    # copy_ refuses to write through a stride of 0.
    distinct = tuple(slice(1 if stride == 0 else None) for stride in strides)
    result[distinct].copy_(tensor[distinct])
    return result
