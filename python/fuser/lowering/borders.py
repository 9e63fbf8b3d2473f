"""Rules for reflecting and replicating pads. In a gradient, each element gathers from the places that copied it."""

from collections.abc import Iterator, Sequence

import torch

from fuser.lowering.indexing import take_along
from fuser.lowering.pointwise import clamped
from fuser.lowering.ranges import Ranges
from fuser.lowering.rules import aten, formula, rule
from fuser.lowering.scalars import Size, at_least_zero
from fuser.lowering.value import Value, apply, where


def _padded_axes(x: Value, amounts: Sequence[Size]) -> Iterator[tuple[int, Size, Size]]:
    for back, (low, high) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if low != 0 or high != 0:
            yield x.rank - 1 - back, low, high


def _places(x: Value, axis: int, low: Size, high: Size) -> Value:
    """Of a padded axis, counted from the start of `x`. Arithmetic on them is faster in 32 bits."""
    size = x.shape[axis] + low + high
    places = x.builder.arange(size)
    return (places.to(torch.int32) if isinstance(size, int) and 2 * size < 2**31 else places) - low


@rule(aten.reflection_pad1d.default, aten.reflection_pad2d.default, aten.reflection_pad3d.default)
def reflection(x: Value, amounts: Sequence[Size]) -> Value:
    for axis, low, high in _padded_axes(x, amounts):
        last = x.shape[axis] - 1
        x = take_along(x, axis, last - apply("abs", last - apply("abs", _places(x, axis, low, high))))
    return x


@rule(aten.replication_pad1d.default, aten.replication_pad2d.default, aten.replication_pad3d.default)
def replication(x: Value, amounts: Sequence[Size]) -> Value:
    for axis, low, high in _padded_axes(x, amounts):
        x = take_along(x, axis, clamped(_places(x, axis, low, high), 0, x.shape[axis] - 1))
    return x


def _taken(grad: Value, axis: int, place: Value, counts: Value) -> Value:
    size = grad.shape[axis]
    counts = counts & (place >= 0) & (place < size)
    return where(counts.along(axis, grad.rank), take_along(grad, axis, clamped(place, 0, size - 1)), 0)


@formula(aten.reflection_pad1d_backward, aten.reflection_pad2d_backward, aten.reflection_pad3d_backward)
def reflection_backward(grad: Value, x: Value, amounts: Sequence[Size]) -> Value:
    for axis, low, _ in _padded_axes(x, amounts):
        own, last = x.builder.arange(x.shape[axis]), x.shape[axis] - 1
        mirrored = _taken(grad, axis, low - own, own > 0) + _taken(grad, axis, (low + 2 * last) - own, own < last)
        grad = _taken(grad, axis, own + low, own >= 0) + mirrored
    return grad


@formula(aten.replication_pad1d_backward, aten.replication_pad2d_backward, aten.replication_pad3d_backward)
def replication_backward(grad: Value, x: Value, amounts: Sequence[Size]) -> Value:
    for axis, low, high in _padded_axes(x, amounts):
        own, last = x.builder.arange(x.shape[axis]), x.shape[axis] - 1
        start, stop = where(own > 0, own + low, 0), where(own < last, own + (low + 1), grad.shape[axis])
        grad = Ranges(start, stop, 1 + at_least_zero(low) + at_least_zero(high)).sums(grad, axis)
    return grad
