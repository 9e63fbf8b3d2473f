"""Rules for reads at positions that data gives. Each becomes one `gather`, which refuses a position out of range."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fuser.lowering.rules import aten, rule
from fuser.lowering.scalars import UnsupportedError
from fuser.lowering.value import Value, where


def take_along(x: Value, axis: int, index: Value) -> Value:
    """`x` with one axis replaced by all of the index's."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    shape = (*before, *index.shape, *after)
    listed = index.shape or (1,)
    # The index's last axis takes the place of x's, and x repeats along the others.
    if len(listed) > 1:
        x = x.reshape((*before, *[1] * (len(listed) - 1), x.shape[axis], *after))
        x = x.expand((*before, *listed[:-1], *x.shape[axis + len(listed) - 1 :]))
    positions = index.reshape((*listed, *[1] * len(after))).expand((*before, *listed, *after))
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


def flattened(x: Value, indices: Sequence[Value | None]) -> tuple[list[int], int, Value, Value]:
    """Advanced indexing as one index on one axis: an order of `x`'s axes, that axis, `x` so arranged, and the index."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if not given or any(index.dtype not in (torch.int32, torch.int64) for index in given.values()):
        raise UnsupportedError("an index is a mask")
    flat = valid = None
    for axis, index in given.items():
        index, size = index.to(torch.int64), x.shape[axis]
        index = where(index < 0, index + size, index)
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


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index_by_tensors(x: Value, indices: Sequence[Value | None]) -> Value:
    _, axis, flat, index = flattened(x, indices)
    return take_along(flat, axis, index)
