"""A callback after each fused kernel, and the tensors that a check or a report saved."""

import os
from collections.abc import Callable, Sequence

import torch

from fuser import _core
from fuser.tensors import DTYPES

Callback = Callable[[list[torch.Tensor], list[torch.Tensor], str], object]
_Memory = tuple[bytearray, str, tuple[int, ...], tuple[int, ...]]


def set_comparison_callback(callback: Callback | None, run_fallback: bool = True) -> None:
    """Calls `callback(fused, unfused, graph_text)` after each fused kernel of every program; None clears it.

    The lists hold copies of the kernel's outputs, and then of the inputs that it stores into. Without `run_fallback`,
    nothing unfused runs and `unfused` is empty. An exception in the callback reaches the program's caller.
    """
    if callback is None:
        _core.set_comparison_callback(None, run_fallback)
        return
    if not callable(callback):
        raise TypeError(f"the callback must be callable or None, not {type(callback).__name__}")

    def forward(fused: Sequence[_Memory], unfused: Sequence[_Memory], text: str, device: int) -> None:
        callback([_tensor(each, device) for each in fused], [_tensor(each, device) for each in unfused], text)

    # A backward pass, or a function with a graph break, would have Dynamo trace the callback.
    _core.set_comparison_callback(torch.compiler.disable(forward), run_fallback)


def load_tensors(path: str | os.PathLike[str]) -> dict[str, torch.Tensor]:
    """The tensors of a safetensors file, on the CPU."""
    return {name: _tensor(memory, -1) for name, memory in _core.read_safetensors(os.fspath(path)).items()}


def _tensor(memory: _Memory, device: int) -> torch.Tensor:
    data, dtype, sizes, strides = memory
    flat = torch.frombuffer(data, dtype=DTYPES[dtype]) if data else torch.empty(0, dtype=DTYPES[dtype], device="cpu")
    return flat.to("cpu" if device < 0 else f"cuda:{device}", copy=True).as_strided(sizes, strides)
