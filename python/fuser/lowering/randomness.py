"""Rules for dropout and random numbers.

A call draws one seed from PyTorch's generator. Each use of it is a Philox stream with a key of its own.
"""

import math
from typing import Any

import torch

from fuser.lowering.devices import HOST
from fuser.lowering.operators import strides_of
from fuser.lowering.pointwise import scaled
from fuser.lowering.rules import Result, aten, rule_with_result
from fuser.lowering.scalars import Scalar, Size, UnsupportedError, ceil_divide
from fuser.lowering.value import Operand, Value, apply, where, wide

_RARE = 2**-6


def _word(result: Result, parts: int = 1) -> Value:
    """32 fresh bits for each element, or for each `parts` of them, which get an equal share."""
    builder, shape, strides = result.builder, result.shape, strides_of(result.example)
    if builder.settings.fallback_random:
        raise UnsupportedError("the option fallback_random is set")
    if builder.device == HOST:
        raise UnsupportedError("it draws on the CPU")
    # Neighbours in memory share a round of Philox.
    order = sorted(range(len(shape)), key=lambda axis: -builder.scalars.usual(strides[axis]))
    count = math.prod(shape)
    words = ceil_divide(count, parts)

    def spread(numbers: Value) -> Value:
        if parts > 1:
            numbers = numbers.expand((words, parts)).reshape([words * parts]).narrow(0, 0, count)
        numbers = numbers.reshape([shape[axis] for axis in order])
        return numbers.permute([order.index(axis) for axis in range(len(shape))])

    word = apply("philox", builder.fresh_key(result.example.device), spread(builder.arange(words).unsqueeze(1)))
    if parts == 1:
        return word
    width = 32 // parts
    return apply("bitwise_and", apply("bitwise_right_shift", word, spread(builder.arange(parts)) * width), 2**width - 1)


def _bits(result: Result, count: int) -> Value:
    """Up to 63 of them."""
    if count <= 32:
        return apply("bitwise_right_shift", _word(result), 32 - count)
    return _bits(result, count - 32) * 2**32 + _word(result)


def _unit(result: Result, dtype: torch.dtype = torch.float32) -> Value:
    """Uniform in [0, 1), in f64 if `dtype` is, and otherwise in f32."""
    if dtype == torch.float64:
        return _bits(result, 53).to(dtype) * 2.0**-53
    return _bits(result, 24).to(torch.int32).to(torch.float32) * 2.0**-24


def _shifted(x: Value, offset: Operand) -> Value:
    return x if not isinstance(offset, Value) and offset == 0 else x + offset


@rule_with_result(aten.uniform.default)
def uniform(result: Result, _: Any, low: Scalar = 0, high: Scalar = 1, generator: None = None) -> Value:
    drawn = _shifted(scaled(_unit(result, result.dtype), high - low), low).to(result.dtype)
    # Rounding may reach the end that is excluded.
    return where(drawn >= high, low, drawn)


@rule_with_result(aten.rand.default, aten.rand_like.default)
def rand(result: Result, _: Any, **options: Any) -> Value:
    return _unit(result, result.dtype) if result.dtype == wide(result.dtype) else uniform(result, None)


@rule_with_result(aten.randn.default, aten.randn_like.default)
def randn(result: Result, _: Any, **options: Any) -> Value:
    radius = apply("sqrt", _unit_exponential(result) * 2)
    return radius * apply("cos", _unit(result, result.dtype) * (2 * math.pi))


def _unit_exponential(result: Result) -> Value:
    """Never 0, since samplers divide by it."""
    tiny = torch.finfo(wide(result.dtype)).eps / 4
    return -apply("log1p", -apply("maximum", _unit(result, result.dtype), tiny))


@rule_with_result(aten.exponential.default)
def exponential(result: Result, _: Any, lambd: Scalar = 1, generator: None = None) -> Value:
    return _unit_exponential(result) / lambd


@rule_with_result(aten.normal_functional.default)
def normal(result: Result, _: Any, mean: Operand = 0, std: Scalar = 1, generator: None = None) -> Value:
    return _shifted(scaled(randn(result, None), std), mean)


@rule_with_result(aten.normal.Tensor_float)
def normal_around(result: Result, mean: Value, std: Scalar = 1, generator: None = None) -> Value:
    return normal(result, None, mean, std)


def _integers(result: Result, low: Size, high: Size) -> Value:
    if not 0 < result.builder.scalars.usual(high - low) <= 2**48:
        raise UnsupportedError("its range is empty, or too wide for a remainder to be uniform")
    count = high - low
    if isinstance(count, int) and count.bit_count() == 1 and count <= 2**32:
        return _shifted(apply("bitwise_and", _word(result, 2 if count <= 2**16 else 1), count - 1), low)
    return _shifted(apply("fmod", _bits(result, 63), count), low)


@rule_with_result(aten.randint.default, aten.randint.low)
def randint(result: Result, *args: Any, **options: Any) -> Value:
    return _integers(result, args[0] if len(args) == 3 else 0, args[-2])


@rule_with_result(aten.randint_like.default, aten.randint_like.low_dtype)
def randint_like(result: Result, _: Value, *bounds: Size, **options: Any) -> Value:
    return _integers(result, bounds[0] if len(bounds) == 2 else 0, bounds[-1])


@rule_with_result(aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli(result: Result, x: Value, p: Operand | None = None, generator: None = None) -> Value:
    return _unit(result) < (x if p is None else p)


@rule_with_result(aten.native_dropout)
def dropout(result: Result, x: Value, p: Scalar, train: bool | None) -> tuple[Value, Value]:
    if train is False:
        return x, result.builder.full(result.shape, True, torch.bool)
    if not isinstance(p, int | float):
        kept = _unit(result) >= p
        return x.widened() * kept * (1 / (1 - p)), kept
    # 16 bits are as exact as a narrow result, unless few elements are dropped or few are kept.
    parts = 2 if result.dtype != wide(result.dtype) and _RARE <= p <= 1 - _RARE else 1
    kept = _word(result, parts) >= round(p * 2 ** (32 // parts))
    return x.widened() * (kept.to(wide(x.dtype)) * (0 if p == 1 else 1 / (1 - p))), kept
