"""Rules for writes at positions that data gives. Each becomes one scatter, which refuses a position out of range."""

import math
from collections.abc import Sequence

import torch

from fuser.lowering.indexing import flattened, from_start, take_along
from fuser.lowering.pointwise import broadcast, scaled
from fuser.lowering.rules import IN_PLACE_RULES, Result, Rule, aten, rule, rule_with_result
from fuser.lowering.scalars import Scalar, Size, UnsupportedError
from fuser.lowering.value import Operand, Value, apply, where

# In a scatter that keeps its order, each warp reads the whole index. Only wide rows make up for a long one.
_LONGEST_ORDERED_INDEX = 1 << 18
_WIDE_ROW = 64


def _sum_type(dtype: torch.dtype) -> torch.dtype:
    if dtype.itemsize >= 4:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int32


def _scatter(x: Value, axis: int, index: Value, source: Value, adds: bool, ordered: bool = False) -> Value:
    """`index` broadcasts to `source`. `ordered` is for operators that are deterministic in eager."""
    builder = x.builder
    if 0 in source.shape:
        return x
    # Integers add up to the same in any order.
    ordered = (ordered or builder.settings.deterministic) and (x.dtype.is_floating_point or not adds)
    length, elements = (builder.scalars.usual(math.prod(value.shape)) for value in (index, source))
    if ordered and length > _LONGEST_ORDERED_INDEX and elements < length * _WIDE_ROW:
        raise UnsupportedError("it must keep the order of a long index with narrow rows")
    dtype = _sum_type(x.dtype) if adds else x.dtype
    operands = [x.to(dtype), index.moved(builder.device).expand(source.shape), source.to(dtype)]
    return builder.add("scatter_add" if adds else "scatter", operands, x.shape, dim=axis, any_order=not ordered or None)


def _put_along(x: Value, axis: int, index: Value, source: Value, adds: bool, ordered: bool = False) -> Value:
    """The reverse of `take_along`. `source` broadcasts to what that would give."""
    before, after, length = x.shape[:axis], x.shape[axis + 1 :], math.prod(index.shape)
    source = broadcast(x.builder, source, (*before, *index.shape, *after), x.dtype).reshape((*before, length, *after))
    return _scatter(x, axis, index.reshape([length]).along(axis, x.rank), source, adds, ordered)


def _scatter_elements(x: Value, dim: int, index: Value, source: Operand, adds: bool) -> Value:
    if 0 in index.shape:
        return x
    index = index.reshape(index.shape or [1])
    if isinstance(source, Value):
        source = source.reshape(source.shape or [1])
        for axis, size in enumerate(index.shape):
            source = source if source.shape[axis] == size else source.narrow(axis, 0, size)
    source = broadcast(x.builder, source, index.shape, x.dtype)
    axis = x.axis(dim)
    if x.rank > 1 and index.shape == x.resized(axis, 1) and x.shape[axis] not in (0, 1) and not x.is_in_memory:
        # With one position in each row it is pointwise, and fuses with its readers. The gather checks the positions.
        own = x.builder.arange(x.shape[axis]).along(axis, x.rank)
        return where(own.eq(own.expand(x.shape).gather(axis, index)), x + source if adds else source, x)
    return _scatter(x.reshape(x.shape or [1]), axis, index, source, adds).reshape(x.shape)


@rule(aten.scatter.src, aten.scatter.value, aten.scatter.reduce, aten.scatter.value_reduce)
def scatter(x: Value, dim: int, index: Value, source: Operand, reduce: str | None = None) -> Value:
    if reduce not in (None, "add"):
        raise UnsupportedError("a scatter can only write or add")
    return _scatter_elements(x, dim, index, source, adds=reduce is not None)


@rule(aten.scatter_add.default)
def scatter_add(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter_elements(x, dim, index, source, adds=True)


@rule(aten.scatter_reduce.two)
def scatter_reduce(x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True) -> Value:
    if reduce != "sum":
        raise UnsupportedError("a scatter can only write or add")
    return scatter_add(x if include_self else scatter(x, dim, index, 0), dim, index, source)


def _put_slices(x: Value, dim: int, index: Value, source: Value, adds: bool) -> Value:
    listed = index.reshape(index.shape or [1])
    return _put_along(x.reshape(x.shape or [1]), x.axis(dim), listed, source, adds).reshape(x.shape)


@rule(aten.index_add.default)
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: Scalar = 1) -> Value:
    return _put_slices(x, dim, index, scaled(source, bool(alpha) if x.dtype == torch.bool else alpha), adds=True)


@rule(aten.index_copy.default)
def index_copy(x: Value, dim: int, index: Value, source: Value) -> Value:
    return _put_slices(x, dim, index, source, adds=False)


@rule(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(x: Value, dim: int, index: Value, fill: Operand) -> Value:
    index = from_start(index, x.shape[dim] if x.rank else 1)
    return _put_slices(x, dim, index, broadcast(x.builder, fill, [1], x.dtype), adds=False)


def _put_slice(
    _: Result, x: Value, part: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Value:
    axis = x.axis(dim)
    # A position that changes between calls has no known sign.
    first = x.builder.full((), start or 0, torch.int64)
    first = where(first < 0, apply("maximum", first + x.shape[axis], 0), first)
    places = scaled(x.builder.arange(part.shape[axis]), step) + first
    return _put_along(x, axis, places, part, adds=False)


def _put_selected(result: Result, x: Value, part: Value, dim: int, index: Size) -> Value:
    axis = x.axis(dim)
    return _put_slice(result, x, part.unsqueeze(axis), axis, index)


IN_PLACE_RULES.update({aten.slice_scatter.default: Rule(_put_slice), aten.select_scatter.default: Rule(_put_selected)})


def _put_by_mask(x: Value, axis: int, mask: Value, source: Value, adds: bool) -> Value:
    after = x.rank - axis - mask.rank
    if any(size != 1 for size in source.shape[: max(source.rank - after, 0)]):
        raise UnsupportedError("a mask selects a number of elements that depends on data")
    source = source.reshape(source.shape[max(source.rank - after, 0) :])
    return where(mask.ne(0).reshape((*mask.shape, *[1] * after)), x + source if adds else source, x)


@rule(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(x: Value, indices: Sequence[Value | None], source: Value, accumulate: bool = False) -> Value:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype in (torch.bool, torch.uint8):
        return _put_by_mask(x, *given[0], source, accumulate)
    order, axis, flat, index = flattened(x, indices)
    written = _put_along(flat, axis, index, source, accumulate, ordered=accumulate)
    written = written.reshape([x.shape[dim] for dim in order])
    return written if order == sorted(order) else written.permute([order.index(dim) for dim in range(x.rank)])


def _ordered_scatter_us(rows: int, length: int) -> float:
    """A rough time on an H100, as are those below. It adds the rows of one destination in turn."""
    return length / min(max(rows, 1), 3000) * 3 + length * 0.0025


def _prefers_short_table(rows: int, length: int, width: int) -> bool:
    """For a narrow result, whose float32 sums take 8 bytes of traffic for each element of their table."""
    saved_us = (rows - length) * width * 8 / 3e6
    return 0 < length <= _LONGEST_ORDERED_INDEX and saved_us > 6 + _ordered_scatter_us(rows, length)


def _prefers_masked_sum(rows: int, length: int, width: int) -> bool:
    scatter_us = _ordered_scatter_us(rows, length)
    sum_us = rows * length * width / 1.5e6
    pytorch_us = 60 + length * width * 1e-5
    if min(scatter_us, sum_us) > 5 * pytorch_us:
        raise UnsupportedError("with so many positions for each row, sorting them is faster")
    return sum_us < scatter_us


@rule_with_result(aten.embedding_dense_backward)
def embedding_backward(
    result: Result, grad: Value, index: Value, rows: Size, padding_idx: Size, scale_grad_by_freq: bool
) -> Value:
    builder, length = result.builder, math.prod(index.shape)
    index, grad = index.reshape([length, 1]), grad.widened().reshape([length, grad.shape[-1]])
    if scale_grad_by_freq:
        ones = builder.full(index.shape, 1, torch.int32)
        grad = grad / _scatter(builder.full([rows, 1], 0, torch.int32), 0, index, ones, adds=True).gather(0, index)
    if padding_idx != -1:
        # Padding is often most of a batch. Its zeros are spread over the table, so that they do not queue at one row.
        counts = index.ne(padding_idx)
        grad, index = (
            where(counts, grad, 0),
            where(counts, index, apply("fmod", builder.arange(length), rows).along(0, 2)),
        )
    sizes = list(map(builder.scalars.usual, (rows, *grad.shape)))
    if _prefers_masked_sum(*sizes):
        return where(builder.arange(rows).along(0, 3).eq(index), grad, 0).reduce("sum", [1])
    if result.dtype != grad.dtype and _prefers_short_table(*sizes):
        # A row is summed at the last position that names it. The others share a further row of zeros.
        positions, unnamed = builder.arange(length).along(0, 2), builder.full([rows, 1], length, torch.int64)
        places = _scatter(unnamed, 0, index, positions, adds=False, ordered=True)
        zeros = builder.full([length + 1, grad.shape[-1]], 0, grad.dtype)
        sums = _scatter(zeros, 0, places.gather(0, index), grad, adds=True, ordered=True)
        return take_along(sums.to(result.dtype), 0, places.reshape([rows]))
    return _scatter(builder.full(result.shape, 0, grad.dtype), 0, index, grad, adds=True, ordered=True)


def unpooled(result: Result, rank: int, grad: Value, indices: Value) -> Value:
    """A max pool's gradient, whatever its windows are. `indices` count within the last `rank` axes."""
    zeros = result.builder.full((*result.shape[:-rank], math.prod(result.shape[-rank:])), 0, grad.dtype)
    planes = (*grad.shape[:-rank], math.prod(grad.shape[-rank:]))
    return _scatter(zeros, zeros.rank - 1, indices.reshape(planes), grad.reshape(planes), adds=True).reshape(
        result.shape
    )
