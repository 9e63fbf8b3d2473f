"""A node of the graph being built, with the operations that rules use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

import torch

from fuser import _core
from fuser.lowering.scalars import Scalar, Size

if TYPE_CHECKING:
    from fuser.lowering.builder import Builder

Shape: TypeAlias = tuple[Size, ...]

_VIEWS = ("reshape", "permute", "expand", "slice")


def apply(op: str, *operands: Operand) -> Value:
    """A pointwise operation of the IR. At least one operand must be a Value."""
    return next(operand for operand in operands if isinstance(operand, Value)).builder.pointwise(op, operands)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return apply("where", condition, chosen, otherwise)


def _forward(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: apply(op, self, other)


def _reflected(op: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: apply(op, other, self)


@dataclass(eq=False, repr=False)
class Value:
    builder: Builder
    number: int
    op: str
    operands: Sequence[Value | str]  # a string is a literal
    attributes: dict[str, str]
    shape: Shape
    name: str
    location: _core.Location
    dtype: torch.dtype = field(init=False)  # complex64 stands for everything opaque
    device: int = field(init=False)
    example: torch.Tensor | None = None
    """The fake tensor of the FX node that this value is the result of. Without one it is still internal to a rule."""
    lone: tuple[int, Value] | None = None
    """An axis along which only one element may differ from zero, and that element."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_opaque(self) -> bool:
        return self.dtype.is_complex

    @property
    def base(self) -> Value:
        """The value in whose memory this one lies."""
        value = self
        while value.op in _VIEWS and isinstance(value.operands[0], Value):
            value = value.operands[0]
        return value

    @property
    def is_in_memory(self) -> bool:
        """Whether it is there, whatever kernels fuse."""
        return self.base.op in ("input", "extern", "result")

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __lt__, __le__, __gt__, __ge__ = _forward("lt"), _forward("le"), _forward("gt"), _forward("ge")
    __and__, __or__ = _forward("logical_and"), _forward("logical_or")
    eq, ne = _forward("eq"), _forward("ne")

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __bool__(self) -> bool:
        raise TypeError("a Value has no truth at compile time")

    def to(self, dtype: torch.dtype | None) -> Value:
        return self if dtype in (None, self.dtype) else self.builder.add("cast", [self], self.shape, dtype=dtype)

    def widened(self) -> Value:
        """With a narrow float as f32. A kernel boundary may fall anywhere, and would round the steps of a formula."""
        return self.to(wide(self.dtype))

    def moved(self, device: int) -> Value:
        return self if device == self.device else self.builder.add("to", [self], self.shape, device=device)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def axes(self, dims: int | Iterable[int] | None) -> list[int]:
        """The dims that a reduction's argument means. None and an empty list both mean all of them."""
        listed = [dims] if isinstance(dims, int) else list(dims or range(self.rank))
        return sorted(self.axis(dim) for dim in listed) if self.rank else []

    def reduce(self, op: str, axes: Sequence[int], keepdim: bool = False, correction: Scalar | None = None) -> Value:
        shape = [1 if dim in axes else size for dim, size in enumerate(self.shape) if keepdim or dim not in axes]
        return self.builder.add(op, [self], shape, dims=axes, keepdim=keepdim or None, correction=correction)

    def reshape(self, shape: Sequence[Size]) -> Value:
        return self if tuple(shape) == self.shape else self.builder.add("reshape", [self], shape, shape=shape)

    def expand(self, shape: Sequence[Size]) -> Value:
        return self if tuple(shape) == self.shape else self.builder.add("expand", [self], shape, shape=shape)

    def permute(self, dims: Sequence[int]) -> Value:
        return self.builder.add("permute", [self], [self.shape[dim] for dim in dims], dims=dims)

    def unsqueeze(self, axis: int) -> Value:
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def along(self, axis: int, rank: int) -> Value:
        """Shaped so that its last axis broadcasts along an axis of a tensor of some rank."""
        return self.reshape((*self.shape, *[1] * (rank - axis - 1)))

    def resized(self, axis: int, size: Size) -> Shape:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def narrow(self, axis: int, start: Size, length: Size) -> Value:
        return self.builder.add("slice", [self], self.resized(axis, length), dim=axis, start=start, stop=start + length)

    def pad(self, low: Sequence[Size], high: Sequence[Size], value: Scalar = 0) -> Value:
        shape = [before + size + after for before, size, after in zip(low, self.shape, high, strict=True)]
        return self.builder.add("pad", [self], shape, low=low, high=high, value=value)

    def pad_along(self, axis: int, low: Size, high: Size, value: Scalar = 0) -> Value:
        lows, highs = ([amount if dim == axis else 0 for dim in range(self.rank)] for amount in (low, high))
        return self if low == high == 0 else self.pad(lows, highs, value)

    def gather(self, axis: int, index: Value) -> Value:
        return self.builder.add("gather", [self, index.moved(self.builder.device)], index.shape, dim=axis)


Operand: TypeAlias = Value | Scalar


def wide(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch computes results of a type."""
    return torch.float32 if dtype.is_floating_point and dtype.itemsize < 4 else dtype
