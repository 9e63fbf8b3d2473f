"""Rules for those uses of `as_strided` that only rearrange a whole tensor, as PyTorch's own formulas do."""

from typing import Any

import torch

from fuser.lowering.builder import Builder
from fuser.lowering.operators import shape_of, strides_of
from fuser.lowering.rules import Result, aten, rule_with_result, view_rule
from fuser.lowering.scalars import Size, UnsupportedError, plain
from fuser.lowering.value import Shape, Value

_BY_ADDRESS = "it reads or writes memory by address"


def _memory_order(builder: Builder, shape: Shape, strides: Shape) -> tuple[list[int], Size]:
    """The axes of a dense layout, the slowest first, and the number of its elements."""
    order = sorted(range(len(shape)), key=lambda axis: -builder.scalars.usual(strides[axis]))
    elements: Size = 1
    for axis in reversed(order):
        if shape[axis] != 1 and strides[axis] != elements:
            raise UnsupportedError(_BY_ADDRESS)
        elements *= shape[axis]
    return order, elements


def _rearranged(x: Value, strides: Shape, shape: Shape, new_strides: Shape) -> Value:
    """What memory that `x` fills with some strides holds, when seen with another shape and strides."""
    order, elements = _memory_order(x.builder, x.shape, strides)
    new_order, new_elements = _memory_order(x.builder, shape, new_strides)
    if elements != new_elements:
        raise UnsupportedError(_BY_ADDRESS)
    x = x.permute(order).reshape([shape[axis] for axis in new_order])
    return x.permute([new_order.index(axis) for axis in range(len(shape))])


def _example(x: Value, offset: Size | None) -> torch.Tensor:
    # Nothing guards an input's offset, so only one that is left out is known to be its own.
    if x.example is None or (
        offset is not None and (x.base.op == "input" or offset != plain(x.example.storage_offset()))
    ):
        raise UnsupportedError(_BY_ADDRESS)
    return x.example


@view_rule(aten.as_strided)
def as_strided(result: Result, x: Value, sizes: Any, strides: Any, offset: Size | None = None) -> Value:
    def places(tensor: torch.Tensor) -> list[tuple[Size, Size]]:
        return [pair for pair in zip(shape_of(tensor), strides_of(tensor), strict=True) if pair[0] != 1]

    example = _example(x, offset)
    if places(example) == places(result.example):
        return x.reshape(result.shape)
    return _rearranged(x, strides_of(example), result.shape, strides_of(result.example))


@rule_with_result(aten.as_strided_scatter)
def as_strided_scatter(
    result: Result, x: Value, part: Value, sizes: Any, strides: Shape, offset: Size | None = None
) -> Value:
    example = _example(x, offset)
    if plain(example.storage_offset()) != 0:
        raise UnsupportedError(_BY_ADDRESS)
    return _rearranged(part, tuple(strides), result.shape, strides_of(example))
