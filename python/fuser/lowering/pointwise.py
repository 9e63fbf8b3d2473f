"""Rules for arithmetic, comparisons and conversions."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import inductor_prims

from fuser.lowering.builder import Builder
from fuser.lowering.devices import HOST
from fuser.lowering.rules import Result, aten, formula, prims, rule, rule_with_result
from fuser.lowering.scalars import Size, UnsupportedError
from fuser.lowering.value import Operand, Value, apply, where, wide

# ATen, prims and the IR agree on these names, where they have them.
_SAME_NAMES = """
    mul neg abs sign relu maximum minimum fmod remainder floor_divide floor ceil trunc reciprocal sqrt rsqrt exp exp2
    expm1 log log2 log10 log1p sigmoid sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc lgamma
    hypot copysign eq ne lt le gt ge isnan isinf signbit logical_not logical_and logical_or logical_xor bitwise_not
    bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift where
"""
_OTHER_NAMES = {
    aten.sgn: "sign",
    aten.clamp_min: "maximum",
    aten.clamp_max: "minimum",
    aten.true_divide: "div",
    aten.round.default: "round",
    aten.__lshift__: "bitwise_left_shift",
    aten.__rshift__: "bitwise_right_shift",
    prims.round: "round",
}


def _register_primitives() -> None:
    for name in _SAME_NAMES.split():
        packets = [getattr(namespace, name) for namespace in (aten, prims) if hasattr(namespace, name)]
        rule(*packets)(functools.partial(apply, name))
    for target, name in _OTHER_NAMES.items():
        rule(target)(functools.partial(apply, name))


_register_primitives()


def scaled(x: Value, factor: Operand) -> Value:
    return x if not isinstance(factor, Value) and factor == 1 else x * factor


def _with_alpha(op: str, result: Result, a: Operand, b: Operand, alpha: Operand) -> Value:
    if alpha == 1:
        return apply(op, a, b)
    a, b = (x.to(wide(result.dtype)) if isinstance(x, Value) else x for x in (a, b))
    return apply(op, a, b * (bool(alpha) if result.dtype == torch.bool else alpha))


@rule_with_result(aten.add, prims.add)
def add(result: Result, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _with_alpha("add", result, a, b, alpha)


@rule_with_result(aten.sub, prims.sub)
def sub(result: Result, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _with_alpha("sub", result, a, b, alpha)


@rule_with_result(aten.rsub)
def rsub(result: Result, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return _with_alpha("sub", result, b, a, alpha)


@rule_with_result(aten.div)
def div(result: Result, a: Operand, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None and isinstance(b, int | float) and b != 0 and not result.example.is_cpu:
        return apply("mul", a, 1 / b)  # as eager does on a GPU
    by_tensor = isinstance(b, Value) and b.device != HOST
    if rounding_mode == "trunc" and by_tensor and result.dtype != wide(result.dtype):
        # Eager rounds a narrow quotient first, which can carry it to the next integer.
        return apply("trunc", apply("div", a, b).widened().to(result.dtype))
    return apply({None: "div", "trunc": "trunc_divide", "floor": "floor_divide"}[rounding_mode], a, b)


@rule_with_result(prims.div)
def primitive_div(result: Result, a: Operand, b: Operand) -> Value:
    return div(result, a, b, None if result.dtype.is_floating_point else "trunc")


@formula(aten.pow, prims.pow)
def power(base: Operand, exponent: Operand) -> Value:
    if not isinstance(base, Value) or not isinstance(exponent, int | float):
        return apply("pow", base, exponent)
    if exponent == 1:
        return base
    if exponent in (2, 3):
        return base * base if exponent == 2 else base * base * base
    if base.dtype.is_floating_point:
        if exponent in (0.5, -0.5, -1):
            return apply({0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}[exponent], base)
        if exponent == -2:
            return apply("reciprocal", base * base)
    return apply("pow", base, exponent)


@rule_with_result(aten.clamp)
def clamp(result: Result, x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    return clamped(x.to(result.dtype), min, max)


def clamped(x: Value, low: Operand | None, high: Operand | None) -> Value:
    if low is not None:
        x = apply("maximum", x, low)
    return x if high is None else apply("minimum", x, high)


@formula(aten.addcmul)
def addcmul(x: Value, a: Value, b: Value, value: Operand = 1) -> Value:
    return x + scaled(a * b, value)


@formula(inductor_prims.fma)
def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return apply("fma", a, b, c)


@formula(aten.addcdiv)
def addcdiv(x: Value, a: Value, b: Value, value: Operand = 1) -> Value:
    return x + scaled(a / b, value)


@formula(aten.lerp)
def lerp(start: Value, end: Value, weight: Operand) -> Value:
    # Measuring from the nearer end makes a weight of 0 or 1 exact.
    span = end - start
    if isinstance(weight, int | float):
        return start + weight * span if abs(weight) < 0.5 else end - span * (1 - weight)
    if not isinstance(weight, Value):
        raise UnsupportedError("its weight is symbolic")
    return where(apply("abs", weight) < 0.5, start + weight * span, end - span * (1 - weight))


@rule(aten.masked_fill)
def masked_fill(x: Value, mask: Value, value: Operand) -> Value:
    if isinstance(value, Value):
        value = value.to(x.dtype)
    elif not x.dtype.is_floating_point:
        value = x.builder.full((), value, x.dtype)
    return where(mask, value, x)


def _ignoring_nan(op: str, a: Value, b: Value) -> Value:
    return where(apply("isnan", a), b, where(apply("isnan", b), a, apply(op, a, b)))


rule(aten.fmax, prims.fmax)(functools.partial(_ignoring_nan, "maximum"))
rule(aten.fmin, prims.fmin)(functools.partial(_ignoring_nan, "minimum"))


@rule(prims.isfinite)
def isfinite(x: Value) -> Value:
    return apply("abs", x) < math.inf


@formula(aten.round.decimals)
def round_to_decimals(x: Value, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    return apply("round", x * scale) / scale if decimals >= 0 else apply("round", x / scale) * scale


@formula(aten.frac)
def frac(x: Value) -> Value:
    return x - apply("trunc", x)


@rule(aten.clone, prims.clone, aten.lift_fresh_copy, aten.alias_copy, aten.detach_copy)
def clone(x: Value, memory_format: Any = None) -> Value:
    return x


@rule_with_result(aten._to_copy, prims.convert_element_type)
def convert(result: Result, x: Value, *_: Any, **options: Any) -> Value:
    if options.get("non_blocking") and x.device != result.builder.device == HOST:
        raise UnsupportedError("it makes pinned memory")
    return x


def broadcast(builder: Builder, x: Operand, shape: Sequence[Size], dtype: torch.dtype) -> Value:
    """A number or a tensor, repeated to fill a shape. A tensor may have further leading axes of size 1."""
    if isinstance(x, Value) and (x.device != HOST or x.rank or not shape):
        return x.reshape(x.shape[max(x.rank - len(shape), 0) :]).to(dtype).expand(shape)
    if isinstance(x, int | float):
        return builder.full(shape, x, dtype)
    # As an operand, a scalar on the host is an argument of the kernel and needs no copy to the GPU.
    return where(builder.full(shape, True, torch.bool), x, x).to(dtype)


@rule_with_result(aten.copy.default, aten.fill, prims.fill)
def overwrite(result: Result, _: Value, source: Operand, non_blocking: bool = False) -> Value:
    return broadcast(result.builder, source, result.shape, result.dtype)
