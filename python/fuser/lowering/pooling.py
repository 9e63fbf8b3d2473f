"""Rules for pooling and its gradients.

A small window is unrolled: each of its taps is a padded slice, so the whole operator is pointwise work on views. Larger
and adaptive windows are gathered and reduced.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from fuser.lowering.indexing import take_along
from fuser.lowering.pointwise import clamped
from fuser.lowering.ranges import Ranges
from fuser.lowering.rules import Result, aten, rule_with_result
from fuser.lowering.scalars import Scalar, Size, UnsupportedError, at_least_zero, ceil_divide, floor_divide
from fuser.lowering.scatters import unpooled
from fuser.lowering.value import Value, apply, where

_MOST_TAPS = 49
_INDEX_TYPES = (torch.int16, torch.int32)


@dataclass(frozen=True)
class Window:
    """How windows lie along one axis, which has `size` elements and `count` windows."""

    axis: int
    size: Size
    count: Size
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def offsets(self) -> range:
        """Of each tap of the first window."""
        return range(-self.padding, self.span - self.padding, self.dilation)

    @property
    def neighbours(self) -> range:
        """Window `q + neighbour` may cover some of the `stride` elements from `q * stride` on."""
        return range(
            -((self.span - 1 - self.padding) // self.stride), (self.stride - 1 + self.padding) // self.stride + 1
        )

    def starts(self, x: Value) -> Value:
        return x.builder.arange(self.count) * self.stride - self.padding

    def ranges(self, x: Value) -> Ranges:
        starts = self.starts(x)
        return Ranges(starts, starts + self.span, self.kernel, self.dilation)


def _windows(rank: int, shape: Sequence[Size], pooled: Sequence[Size], *settings: int | Sequence[int]) -> list[Window]:
    """Over the last `rank` axes. The settings are the kernel, the stride, the padding and the dilation."""
    lists = [[setting] if isinstance(setting, int) else list(setting or settings[0]) for setting in settings]  # type: ignore[arg-type]
    if not all(isinstance(number, int) for numbers in lists for number in numbers):
        raise UnsupportedError("its window is symbolic")
    axes = range(len(shape) - rank, len(shape))
    rows = zip(axes, *(numbers * (rank // len(numbers)) for numbers in lists), strict=True)
    return [Window(axis, shape[axis], pooled[axis], *row) for axis, *row in rows]


def _is_small(taps: Iterable[range]) -> bool:
    return math.prod(map(len, taps)) <= _MOST_TAPS


def _tap(x: Value, reads: Iterable[tuple[int, int, int, Size]], outside: Scalar) -> Value:
    """Along each (axis, offset, stride, count), element `i` is `x[offset + i * stride]`, or else `outside`."""
    low: list[Size] = [0] * x.rank
    high: list[Size] = [0] * x.rank
    for axis, offset, stride, count in reads:
        low[axis] = max(0, -(offset // stride))
        start = offset + low[axis] * stride
        length = at_least_zero(ceil_divide(x.shape[axis] - start, stride))
        if start != 0 or stride != 1:
            x = x.builder.add("slice", [x], x.resized(axis, length), dim=axis, start=start, step=stride)
        high[axis] = count - low[axis] - length
    return x.pad(low, high, outside) if any(amount != 0 for amount in (*low, *high)) else x


def _taps(x: Value, windows: Sequence[Window], outside: Scalar) -> Iterator[tuple[Sequence[int], Value]]:
    for offsets in itertools.product(*(window.offsets for window in windows)):
        reads = [(w.axis, offset, w.stride, w.count) for w, offset in zip(windows, offsets, strict=True)]
        yield offsets, _tap(x, reads, outside)


def _flat(positions: Iterable[Value | int], sizes: Sequence[Size]) -> Value | Size:
    """The place within a plane, which is what PyTorch's indices count."""
    first, *others = positions
    flat: Value | Size = first
    for position, size in zip(others, sizes[1:], strict=True):
        flat = flat * size + position
    return flat


def _total(terms: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, terms)


class _Strided:
    """The unpooled shape with each pooled axis split in two: whole strides, and the elements within one.

    In this shape a pooled tensor broadcasts, so a gradient is gathered and needs no atomics.
    """

    def __init__(self, pooled: Value, windows: Sequence[Window]) -> None:
        self.builder, self.windows = pooled.builder, windows
        self.outer = pooled.shape[: windows[0].axis]
        self.counts = [ceil_divide(window.size, window.stride) for window in windows]
        self.rank = len(self.outer) + 2 * len(windows)

    def neighbourhoods(self) -> Iterator[Sequence[int]]:
        return itertools.product(*(window.neighbours for window in self.windows))

    def tap(self, pooled: Value, neighbours: Sequence[int], outside: Scalar) -> Value:
        reads = zip((window.axis for window in self.windows), neighbours, itertools.repeat(1), self.counts)
        return _tap(pooled, reads, outside).reshape([*self.outer, *(n for count in self.counts for n in (count, 1))])

    def within(self, number: int) -> Value:
        return self.builder.arange(self.windows[number].stride).along(len(self.outer) + 2 * number + 1, self.rank)

    def position(self, number: int) -> Value:
        whole = self.builder.arange(self.counts[number]).along(len(self.outer) + 2 * number, self.rank)
        return whole * self.windows[number].stride + self.within(number)

    def joined(self, x: Value) -> Value:
        pairs = [(count, window.stride) for count, window in zip(self.counts, self.windows, strict=True)]
        x = x.expand([*self.outer, *itertools.chain(*pairs)]).reshape([*self.outer, *map(math.prod, pairs)])
        for window in self.windows:
            if x.shape[window.axis] != window.size:
                x = x.narrow(window.axis, 0, window.size)
        return x


def _lowest(dtype: torch.dtype) -> Scalar:
    return -math.inf if dtype.is_floating_point else torch.iinfo(dtype).min


def _max_by_taps(x: Value, windows: Sequence[Window]) -> tuple[Value, Value]:
    sizes = [window.size for window in windows]
    starts = [window.starts(x).along(window.axis, x.rank) for window in windows]
    # Eager takes the first of equals, the last NaN, and never the padding.
    first = [
        where(start < 0, apply("remainder", start, w.dilation), start) for w, start in zip(windows, starts, strict=True)
    ]
    corner = _flat([start + window.padding for window, start in zip(windows, starts, strict=True)], sizes)
    fits = isinstance(area := math.prod(sizes), int) and area < 2**30
    chosen = apply("sub", _flat(first, sizes), corner).to(torch.int32 if fits else None)
    best = None
    for offsets, tap in _taps(x, windows, _lowest(x.dtype)):
        if best is None:
            best = tap  # if this is not padding, it is the first
        else:
            wins = (tap > best) | apply("isnan", tap)
            best, chosen = where(wins, tap, best), where(wins, _flat(offsets, sizes), chosen)
    assert best is not None
    return best, (chosen + corner).expand(best.shape)


def _max_by_ranges(x: Value, ranges: Sequence[Ranges]) -> tuple[Value, Value]:
    sizes = x.shape[-len(ranges) :]
    outer, rank = x.rank - len(ranges), x.rank + len(ranges)
    within = range(outer + 1, rank, 2)
    pairs = [each.positions(size) for each, size in zip(ranges, sizes, strict=True)]
    positions = _flat([position.along(axis, rank) for axis, (position, _) in zip(within, pairs, strict=True)], sizes)
    masks = [counts.along(axis, rank) for axis, (_, counts) in zip(within, pairs, strict=True)]
    counts = functools.reduce(operator.and_, masks)
    assert isinstance(positions, Value)
    taken = take_along(x.reshape([*x.shape[:outer], math.prod(sizes)]), outer, positions)
    best = where(counts, taken, _lowest(x.dtype)).reduce("amax", within, keepdim=True)
    last_nan = where(counts & apply("isnan", taken), positions, -1).reduce("amax", within)
    first_best = where(counts & taken.eq(best), positions, math.prod(sizes)).reduce("amin", within)
    return best.reshape(last_nan.shape), where(last_nan < 0, first_best, last_nan)


def _max_pool(
    rank: int,
    result: Result,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    windows = _windows(rank, x.shape, result.shape, kernel, stride, padding, dilation)
    if _is_small(window.offsets for window in windows):
        return _max_by_taps(x, windows)
    return _max_by_ranges(x, [window.ranges(x) for window in windows])


def _max_pool_backward(
    rank: int,
    result: Result,
    grad: Value,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
    indices: Value,
) -> Value:
    windows = _windows(rank, result.shape, grad.shape, kernel, stride, padding, dilation)
    if not _is_small(window.neighbours for window in windows):
        return unpooled(result, rank, grad, indices)
    # The partition saves indices in a narrower type.
    if indices.op == "cast" and isinstance(narrow := indices.operands[0], Value) and narrow.dtype in _INDEX_TYPES:
        indices = narrow
    strided = _Strided(grad, windows)
    own = _flat(map(strided.position, range(rank)), result.shape[-rank:])
    assert isinstance(own, Value)
    # An element past the end of a row may be mistaken for one of the next, and is then cut off.
    own = own.to(torch.int32 if indices.dtype == torch.int16 else None)
    terms = (
        where(strided.tap(indices, neighbours, -1).eq(own), strided.tap(grad, neighbours, 0).widened(), 0)
        for neighbours in strided.neighbourhoods()
    )
    return strided.joined(_total(terms))


def _divided(x: Value, windows: Sequence[Window], ceil_mode: bool, count_padding: bool, divisor: int | None) -> Value:
    """A pooled tensor, by the number of elements of each window."""
    count: Value | Size = divisor or 1
    for window in () if divisor else windows:
        margin = window.padding if count_padding else 0
        if margin == window.padding and not ceil_mode:
            count = count * window.kernel
        else:
            starts = window.starts(x).along(window.axis, x.rank)
            count = (
                clamped(starts + window.kernel, None, window.size + margin) - clamped(starts, -margin, None)
            ) * count
    return x / count if x.dtype.is_floating_point else apply("trunc_divide", x, count)


def _avg_pool(
    rank: int,
    result: Result,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int] = (),
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    windows = _windows(rank, x.shape, result.shape, kernel, stride, padding, 1)
    if _is_small(window.offsets for window in windows):
        x = _total(tap.widened() for _, tap in _taps(x, windows, 0))
    else:
        x = x.widened()
        for window in windows:
            x = window.ranges(x).sums(x, window.axis)
    return _divided(x, windows, ceil_mode, count_include_pad, divisor_override)


def _avg_pool_backward(
    rank: int,
    result: Result,
    grad: Value,
    x: Value,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Value:
    windows = _windows(rank, result.shape, grad.shape, kernel, stride, padding, 1)
    shares = _divided(grad.widened(), windows, ceil_mode, count_include_pad, divisor_override)
    if not _is_small(window.neighbours for window in windows):
        for window in windows:
            reach = shares.builder.arange(window.size) + window.padding
            first, last = (apply("floor_divide", end, window.stride) for end in (reach - window.kernel, reach))
            shares = Ranges(first + 1, last + 1, ceil_divide(window.kernel, window.stride)).sums(shares, window.axis)
        return shares
    strided = _Strided(grad, windows)

    def share(neighbours: Sequence[int]) -> Value:
        tap = strided.tap(shares, neighbours, 0)
        for number, (window, neighbour) in enumerate(zip(windows, neighbours, strict=True)):
            start = neighbour * window.stride - window.padding
            if start > 0 or start + window.kernel < window.stride:
                within = strided.within(number)
                tap = where((within >= start) & (within < start + window.kernel), tap, 0)
        return tap

    return strided.joined(_total(map(share, strided.neighbourhoods())))


def _adaptive_ranges(x: Value, size: Size, count: Size) -> Ranges:
    """With `size` and `count` swapped, these are the windows that cover each element."""
    edges = x.builder.arange(count) * size
    start, stop = (apply("trunc_divide", edge, count) for edge in (edges, edges + (size + count - 1)))
    return Ranges(start, stop, ceil_divide(size, count) + (0 if size % count == 0 else 1))


def _adaptive_avg_pool(rank: int, result: Result, x: Value, pooled: Sequence[Size]) -> Value:
    axes = range(x.rank - rank, x.rank)
    x = x.widened()
    if all(x.shape[axis] % result.shape[axis] == 0 for axis in axes):
        split = (n for axis in axes for n in (result.shape[axis], floor_divide(x.shape[axis], result.shape[axis])))
        return x.reshape([*x.shape[:-rank], *split]).reduce("mean", range(axes[0] + 1, x.rank + rank, 2))
    for axis in axes:
        ranges = _adaptive_ranges(x, x.shape[axis], result.shape[axis])
        x = ranges.sums(x, axis) / (ranges.stop - ranges.start).along(axis, x.rank)
    return x


def _adaptive_avg_pool_backward(rank: int, result: Result, grad: Value, x: Value) -> Value:
    grad = grad.widened()
    for axis in range(x.rank - rank, x.rank):
        size, count = result.shape[axis], grad.shape[axis]
        ranges = _adaptive_ranges(grad, size, count)
        grad = _adaptive_ranges(grad, count, size).sums(grad / (ranges.stop - ranges.start).along(axis, x.rank), axis)
    return grad


def _adaptive_max_pool(rank: int, result: Result, x: Value, pooled: Sequence[Size]) -> tuple[Value, Value]:
    sizes = zip(x.shape[-rank:], result.shape[-rank:], strict=True)
    return _max_by_ranges(x, [_adaptive_ranges(x, size, count) for size, count in sizes])


def _adaptive_max_pool_backward(rank: int, result: Result, grad: Value, x: Value, indices: Value) -> Value:
    return unpooled(result, rank, grad, indices)


def _register_ranks() -> None:
    functions: dict[str, Callable[..., Any]] = {
        "max_pool{}d_with_indices": _max_pool,
        "max_pool{}d_with_indices_backward": _max_pool_backward,
        "avg_pool{}d": _avg_pool,
        "avg_pool{}d_backward": _avg_pool_backward,
        "_adaptive_avg_pool{}d": _adaptive_avg_pool,
        "_adaptive_avg_pool{}d_backward": _adaptive_avg_pool_backward,
        "adaptive_max_pool{}d": _adaptive_max_pool,
        "adaptive_max_pool{}d_backward": _adaptive_max_pool_backward,
    }
    for name, function in functions.items():
        for rank in (2, 3):
            rule_with_result(getattr(aten, name.format(rank)))(functools.partial(function, rank))


_register_ranks()
