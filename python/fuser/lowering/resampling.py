"""The gradients of nearest and linear interpolation. Each element gathers, axis by axis, from those that read it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fuser.lowering.indexing import take_along
from fuser.lowering.pointwise import clamped
from fuser.lowering.ranges import Ranges
from fuser.lowering.rules import aten, formula
from fuser.lowering.scalars import Size, UnsupportedError
from fuser.lowering.value import Value, apply, where


def _gathered(grad: Value, axis: int, start: Value, width: int, weight: Callable[[Value], Value]) -> Value:
    """`weight` gives each element's share in the results at a matrix of positions."""
    first = apply("floor", start).to(torch.int64)
    positions, counts = Ranges(first, first + width, width).positions(grad.shape[axis])
    weights = where(counts, weight(positions), 0).along(axis + 1, grad.rank + 1)
    return where(weights > 0, take_along(grad, axis, positions) * weights, 0).reduce("sum", [axis + 1])


def _axes(sizes: Sequence[Size], grad: Value, factors: Sequence[Any]) -> list[tuple[int, int, int, float]]:
    """Each one's number, its size before and after, and the step in the operand between two results."""
    found = []
    for axis, factor in zip(range(2, grad.rank), (*factors, None, None, None), strict=False):
        size, count = sizes[axis], grad.shape[axis]
        if not isinstance(size, int) or not isinstance(count, int) or not isinstance(factor, float | int | None):
            raise UnsupportedError("its sizes are symbolic")
        found.append((axis, size, count, 1 / factor if factor else size / count))
    return found


def _nearest(offset: float, grad: Value, _: Any, sizes: Sequence[Size], *factors: Any) -> Value:
    for axis, size, count, step in _axes(sizes, grad, factors):
        if count % size == 0 and step == size / count:
            grad = grad.reshape((*grad.shape[:axis], size, count // size, *grad.shape[axis + 1 :]))
            grad = grad.reduce("sum", [axis + 1])
            continue
        own = grad.builder.arange(size)

        def weight(positions: Value, own: Value = own, step: float = step, last: int = size - 1) -> Value:
            source = ((positions.to(torch.float32) + offset) * step).to(torch.int64)
            return clamped(source, None, last).eq(own.unsqueeze(1)).to(torch.float32)

        grad = _gathered(grad, axis, own / step - (offset + 1), math.ceil(1 / step) + 3, weight)
    return grad


def _linear(grad: Value, _: Any, sizes: Sequence[Size], align_corners: bool, *factors: Any) -> Value:
    offset = 0 if align_corners else 0.5
    for axis, size, count, step in _axes(sizes, grad, factors):
        if align_corners:
            step = (size - 1) / max(count - 1, 1)
        own = grad.builder.arange(size).to(grad.dtype)

        def weight(positions: Value, own: Value = own, step: float = step, last: int = size - 1) -> Value:
            source = clamped((positions.to(own.dtype) + offset) * step - offset, 0, last)
            return 1 - apply("abs", source - own.unsqueeze(1))

        start, width = ((own + (offset - 1)) / step - offset, math.ceil(2 / step) + 1) if step else (own * 0, count)
        grad = _gathered(grad, axis, start, width, weight)
    return grad


def _register_ranks() -> None:
    for rank, linear in enumerate(("linear", "bilinear", "trilinear"), start=1):
        formula(getattr(aten, f"upsample_nearest{rank}d_backward"))(functools.partial(_nearest, 0))
        formula(getattr(aten, f"_upsample_nearest_exact{rank}d_backward"))(functools.partial(_nearest, 0.5))
        formula(getattr(aten, f"upsample_{linear}{rank}d_backward"))(_linear)


_register_ranks()
