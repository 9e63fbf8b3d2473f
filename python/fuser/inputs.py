"""Inputs without their contents: as data, as runnable text, and as new tensors."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from fuser import _core
from fuser.tensors import DTYPES

_ALIGNMENT = 16  # bytes


@dataclass(frozen=True, repr=False)
class Input:
    """One tensor. `str()` is an expression that makes one like it."""

    name: str
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    """In elements, from the last multiple of 16 bytes. A kernel can tell no more about an address."""
    dtype: torch.dtype
    device: torch.device
    value: float | None = None
    """Of a 0-dim tensor on the host."""
    valid: range = range(1)
    """The values from which integers are drawn."""

    @staticmethod
    def like(name: str, tensor: torch.Tensor, **known: Any) -> "Input":
        """Of a real or a fake tensor."""
        if tensor.layout != torch.strided or tensor.is_nested:  # described as a dense one
            sizes = () if tensor.is_nested else tuple(map(_usual, tensor.shape))
            strides = tuple(math.prod(sizes[axis + 1 :]) for axis in range(len(sizes)))
            return Input(name, sizes, strides, 0, tensor.dtype, tensor.device, **known)
        sizes, strides = (tuple(map(_usual, numbers)) for numbers in (tensor.shape, tensor.stride()))
        offset = _usual(tensor.storage_offset()) % max(_ALIGNMENT // tensor.element_size(), 1)
        return Input(name, sizes, strides, offset, tensor.dtype, tensor.device, **known)

    def __str__(self) -> str:
        kind = f"dtype={self.dtype}, device={str(self.device)!r}"
        if self.value is not None:
            return f"torch.tensor({number_text(self.value)}, {kind})"
        reach = sum((size - 1) * stride for size, stride in zip(self.sizes, self.strides, strict=True))
        elements = 0 if 0 in self.sizes else self.offset + reach + 1
        if not (self.dtype.is_floating_point or self.dtype.is_complex):
            storage = f"torch.randint({self.valid.start}, {self.valid.stop}, ({elements},), {kind})"
        elif self.dtype.itemsize == 1:  # randn has no 8-bit floats
            storage = f"torch.randn(({elements},), device={str(self.device)!r}).to({self.dtype})"
        else:
            storage = f"torch.randn(({elements},), {kind})"
        offset = f", {self.offset}" if self.offset and elements else ""
        return f"{storage}.as_strided({self.sizes}, {self.strides}{offset})"

    __repr__ = __str__

    def make(self) -> torch.Tensor:
        return eval(str(self), {"torch": torch})  # type: ignore[no-any-return]


class Inputs(list[Input]):
    """The inputs of a call. `str()` is an expression for a list of tensors like them."""

    def __init__(self, inputs: Iterable[Input], dims: Mapping[str, int]) -> None:
        super().__init__(inputs)
        self.dims = dict(dims)
        """The value of each of the graph's dims: its changing sizes and integer arguments."""

    def __str__(self) -> str:
        return "[\n" + "".join(f"    {each},  # {each.name}\n" for each in self) + "]"

    __repr__ = __str__

    def make(self) -> list[torch.Tensor]:
        return [each.make() for each in self]


def inputs_of(call: _core.LastCall, on_gpu: bool, opaque: Mapping[int, Input]) -> Inputs:
    """`opaque` has, by position, the inputs that only PyTorch can read, as they were traced."""
    inputs = []
    for position, (name, dtype, device, sizes, strides, offset, value, low, high) in enumerate(call.inputs()):
        if dtype in DTYPES:
            place = torch.device("cuda", device) if on_gpu and device >= 0 else torch.device("cpu")
            inputs.append(Input(name, sizes, strides, offset, DTYPES[dtype], place, value, range(low, high + 1)))
        else:
            inputs.append(Input(**{**vars(opaque[position]), "name": name}))
    return Inputs(inputs, call.dims())


def number_text(number: float) -> str:
    return repr(number) if math.isfinite(number) else f"float('{number}')"


def _usual(number: int | torch.SymInt) -> int:
    """Without the guard that int() would add."""
    return int(number) if is_concrete_int(number) else int(number.node.hint or 0)  # type: ignore[union-attr]
