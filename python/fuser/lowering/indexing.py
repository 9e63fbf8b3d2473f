"""Rules for reads at positions that data gives. Each becomes one `gather`, which refuses a position out of range."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fuser.lowering.rules import aten, rule
from fuser.lowering.scalars import Size, UnsupportedError
from fuser.lowering.value import Value, where


def take_along(x: Value, axis: int, index: Value, shared: int = 0) -> Value:
    """`x` with one axis replaced by the index's. The first `shared` of those instead run along the axes before it."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = (*before, *index.shape[shared:], *after)
    listed = index.shape[shared:] or (1,)
    # The index's last axis takes the place of x's, and x repeats along the others.
    if len(listed) > 1:
        x = x.reshape((*before, *[1] * (len(listed) - 1), x.shape[axis], *after))
        x = x.expand((*before, *listed[:-1], *x.shape[axis + len(listed) - 1 :]))
    positions = index.reshape((*index.shape[:shared], *listed, *[1] * len(after))).expand((*before, *listed, *after))
    return x.gather(axis + len(listed) - 1, positions).reshape(shape)


@rule(aten.embedding)
def embedding(table: Value, index: Value, *_: Any) -> Value:
    return take_along(table, 0, index)


@rule(aten.index_select.default)
def index_select(x: Value, dim: int, index: Value) -> Value:
    if x.rank == 0:
        return take_along(x.reshape([1]), 0, index).reshape([])
    return take_along(x, x.axis(dim), index.reshape(index.shape or [1]))


@rule(aten.gather.default)
def gather(x: Value, dim: int, index: Value, sparse_grad: bool = False) -> Value:
    return x.reshape(x.shape or [1]).gather(x.axis(dim), index.reshape(index.shape or [1])).reshape(index.shape)


def _by_axis(indices: Sequence[Value | None]) -> dict[int, Value]:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given or any(index.dtype not in (torch.int32, torch.int64) for index in given.values()):
        raise UnsupportedError("an index is a mask")
    return given


def from_start(index: Value, size: Size) -> Value:
    index = index.to(torch.int64)
    return where(index < 0, index + size, index)


def flattened(x: Value, indices: Sequence[Value | None]) -> tuple[list[int], int, Value, Value]:
    """Advanced indexing as one index on one axis: an order of `x`'s axes, that axis, `x` so arranged, and the index."""
    given = _by_axis(indices)
    flat = valid = None
    for axis, index in given.items():
        size = x.shape[axis]
        index = from_start(index, size)
        if flat is None:
            flat = index
        else:
            # Too large an inner index would land in the next row, so it is checked here.
            inside = (index >= 0) & (index < size)
            flat, valid = flat * size + index, inside if valid is None else valid & inside
    assert flat is not None
    axes, order = list(given), list(range(x.rank))
    first = axes[0]
    if axes[-1] - first >= len(axes):  # indices that are apart put their result first
        order, first = axes + [axis for axis in order if axis not in given], 0
        x = x.permute(order)
    last = first + len(axes)
    x = x.reshape((*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:]))
    return order, first, x, flat if valid is None else where(valid, flat, -1)


def _runs_only_along(index: Value, axis: int) -> bool:
    return all(size == 1 for dim, size in enumerate(index.shape) if dim != axis)


def _counts_through(indices: Sequence[Value], number: int, size: Size) -> bool:
    """Whether one of the indices only counts along its own axis, which then is one that the others share."""
    index = source = indices[number]
    while source.op in ("reshape", "permute") and isinstance(source.operands[0], Value):
        source = source.operands[0]
    is_arange = source.op == "arange" and source.shape == (size,) and _runs_only_along(index, number)
    return is_arange and all(other.shape[number] in (1, size) for other in indices)


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index_by_tensors(x: Value, indices: Sequence[Value | None]) -> Value:
    """An index that runs along an axis of its own is kept apart from the others, which takes less arithmetic."""
    given = _by_axis(indices)
    first, rank = min(given), max(index.rank for index in given.values())
    listed = [index.reshape((*[1] * (rank - index.rank), *index.shape)) for index in given.values()]
    is_plain = max(given) - first < len(given) and all(0 not in index.shape for index in listed)
    if is_plain and rank == len(given) and all(map(_runs_only_along, listed, range(rank))):
        for axis, index in enumerate(listed, start=first):
            x = take_along(x, axis, from_start(index.reshape([math.prod(index.shape)]), x.shape[axis]))
        return x
    shared = 0
    while is_plain and shared < min(rank, len(given) - 1) and _counts_through(listed, shared, x.shape[first + shared]):
        shared += 1
    if shared:
        indices = [None] * (first + shared) + listed[shared:]
    _, axis, flat, index = flattened(x, indices)
    return take_along(flat, axis, index, shared)
