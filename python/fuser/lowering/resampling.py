"""Interpolation, axis by axis. In a gradient, each element gathers from those that read it."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from fuser.lowering.indexing import take_along
from fuser.lowering.pointwise import clamped
from fuser.lowering.ranges import Ranges
from fuser.lowering.rules import Result, aten, formula, rule_with_result
from fuser.lowering.scalars import Size, UnsupportedError, plain
from fuser.lowering.value import Value, apply, where

_CUBIC = -0.75  # PyTorch's constant in Keys' kernel
_MOST_SLICES = 4  # of a gradient along one axis


def _linear_taps(x: Value, axis: int, place: Value) -> list[tuple[Value, Value]]:
    place, last = apply("maximum", place, 0), x.shape[axis] - 1
    low = apply("minimum", place.to(torch.int32), last)
    weight = apply("minimum", place - low.to(place.dtype), 1)
    return [(low, 1 - weight), (apply("minimum", low + 1, last), weight)]


def _cubic_taps(x: Value, axis: int, place: Value) -> list[tuple[Value, Value]]:
    def near(distance: Value) -> Value:
        return ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1

    def far(distance: Value) -> Value:
        return ((_CUBIC * distance - 5 * _CUBIC) * distance + 8 * _CUBIC) * distance - 4 * _CUBIC

    low = apply("floor", place)
    past = place - low
    weights = [far(past + 1), near(past), near(1 - past), far(2 - past)]
    return [(clamped(low.to(torch.int32) + (tap - 1), 0, x.shape[axis] - 1), weights[tap]) for tap in range(4)]


def _with_neighbours(x: Value, factor: int) -> Value:
    """Linear upsampling of the last axis by a whole factor. As shifted views, its elements are loaded in vectors."""
    axis, size = x.rank - 1, x.shape[-1]
    own = x.builder.arange(size)
    before = where(own > 0, x.pad_along(axis, 1, -1), x).unsqueeze(x.rank)
    after = where(own < size - 1, x.pad_along(axis, -1, 1), x).unsqueeze(x.rank)
    offset = (x.builder.arange(factor).to(x.dtype) + 0.5) * (1 / factor) - 0.5
    weight = apply("abs", offset)
    mixed = x.unsqueeze(x.rank) * (1 - weight) + where(offset < 0, before, after) * weight
    return mixed.reshape(x.resized(axis, size * factor))


def _interpolated(
    taps: Callable[[Value, int, Value], list[tuple[Value, Value]]],
    result: Result,
    x: Value,
    _: Any,
    align_corners: bool,
    *factors: Any,
) -> Value:
    if not result.dtype.is_floating_point or not all(isinstance(factor, float | int | None) for factor in factors):
        raise UnsupportedError("it interpolates integers, or by a symbolic factor")
    if x.shape == result.shape:
        return x
    x, builder = x.widened(), result.builder
    for axis, factor in zip(range(2, x.rank), (*factors, None, None, None), strict=False):
        size, count = x.shape[axis], result.shape[axis]
        times = plain(sympy.sympify(count) / size)
        is_whole = isinstance(times, int) and factor in (None, times) and not align_corners
        if is_whole and times == 1:
            continue
        if is_whole and taps is _linear_taps and axis == x.rank - 1 and result.example.is_contiguous():
            x = _with_neighbours(x, int(times))
            continue
        ends, offset = (1, 0) if align_corners else (0, 0.5)
        step = builder.full((), size - ends, x.dtype) / apply("maximum", builder.full((), count - ends, x.dtype), 1)
        place = (builder.arange(count).to(x.dtype) + offset) * (step if align_corners or not factor else 1 / factor)
        terms = [
            take_along(x, axis, index) * weight.along(axis, x.rank) for index, weight in taps(x, axis, place - offset)
        ]
        x = functools.reduce(operator.add, terms)
    return x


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


def _from_neighbours(grad: Value, axis: int, size: int, factor: int) -> Value:
    """The gradient of linear upsampling by a whole factor, as a sum of shifted views."""
    cells = grad.reshape((*grad.shape[:axis], size, factor, *grad.shape[axis + 1 :]))
    own, terms = grad.builder.arange(size).along(axis, grad.rank), []
    for phase in range(factor):
        part = cells.narrow(axis + 1, phase, 1).reshape(grad.resized(axis, size))
        offset = (phase + 0.5) / factor - 0.5
        shift, edge = (1, size - 1) if offset > 0 else (-1, 0)
        terms.append(part * (own.eq(edge).to(grad.dtype) * abs(offset) + (1 - abs(offset))))
        if offset != 0:
            terms.append(part.pad_along(axis, shift, -shift) * abs(offset))
    return functools.reduce(operator.add, terms)


def _linear(grad: Value, _: Any, sizes: Sequence[Size], align_corners: bool, *factors: Any) -> Value:
    if grad.shape == tuple(sizes):
        return grad
    offset = 0 if align_corners else 0.5
    for axis, size, count, step in _axes(sizes, grad, factors):
        if not align_corners and count % size == 0 and step == size / count and count <= _MOST_SLICES * size:
            grad = _from_neighbours(grad, axis, size, count // size)
            continue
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
        rule_with_result(getattr(aten, f"upsample_{linear}{rank}d").default)(
            functools.partial(_interpolated, _linear_taps)
        )
    rule_with_result(aten.upsample_bicubic2d.default)(functools.partial(_interpolated, _cubic_taps))


_register_ranks()
