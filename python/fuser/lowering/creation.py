"""Rules for operators that make a tensor from numbers."""

from typing import Any

import torch

from fuser.lowering.pointwise import broadcast, scaled
from fuser.lowering.rules import Result, aten, prims, rule_with_result
from fuser.lowering.scalars import Scalar, UnsupportedError
from fuser.lowering.value import Value, apply, wide


def _filled(result: Result, fill: Scalar) -> Value:
    return broadcast(result.builder, fill, result.shape, result.dtype)


@rule_with_result(
    aten.zeros.default,
    aten.zeros_like,
    aten.new_zeros,
    aten.zero,
    aten.empty.memory_format,
    aten.empty_like,
    aten.empty_strided,
    aten.empty_permuted,
    aten.new_empty,
    aten.new_empty_strided,
)
def zeros(result: Result, *_: Any, **options: Any) -> Value:
    return _filled(result, 0)


@rule_with_result(aten.ones.default, aten.ones_like, aten.new_ones)
def ones(result: Result, *_: Any, **options: Any) -> Value:
    return _filled(result, 1)


@rule_with_result(aten.full.default, aten.full_like, aten.new_full, aten.scalar_tensor)
def full(result: Result, *args: Any, **options: Any) -> Value:
    return _filled(result, args[-1])


def _progression(result: Result, start: Any, step: Any) -> Value:
    steps = result.builder.arange(result.shape[0])
    if result.dtype.is_floating_point:
        exact = isinstance(start, int) and isinstance(step, int)
        steps = steps.to(wide(result.dtype) if exact else torch.float64)
    elif isinstance(start, float) or isinstance(step, float):
        raise UnsupportedError("it makes integers from floats")
    steps = scaled(steps, step)
    return steps if start == 0 else apply("add", steps, start)


@rule_with_result(aten.arange)
def arange(result: Result, *bounds: Scalar, **options: Any) -> Value:
    return _progression(result, bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1)


@rule_with_result(prims.iota)
def iota(result: Result, length: Any, start: Scalar, step: Scalar, **options: Any) -> Value:
    return _progression(result, start, step)


@rule_with_result(aten.eye)
def eye(result: Result, *_: Any, **options: Any) -> Value:
    rows, columns = map(result.builder.arange, result.shape)
    return rows.unsqueeze(1).eq(columns)
