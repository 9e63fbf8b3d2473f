"""Rules for activation functions, softmax, and their gradients."""

import math

import torch

from fuser.lowering.pointwise import clamped
from fuser.lowering.rules import aten, formula, rule
from fuser.lowering.scalars import Scalar
from fuser.lowering.value import Value, apply, where

_SQRT_2_OVER_PI = math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715


def _gelu_tanh(x: Value, square: Value) -> Value:
    return apply("tanh", x * (square * (_SQRT_2_OVER_PI * _GELU_CUBIC) + _SQRT_2_OVER_PI))


def _normal_cdf(x: Value) -> Value:
    return apply("erf", x * math.sqrt(0.5)) * 0.5 + 0.5


@formula(aten.gelu)
def gelu(x: Value, approximate: str = "none") -> Value:
    return x * (_gelu_tanh(x, x * x) * 0.5 + 0.5 if approximate == "tanh" else _normal_cdf(x))


@formula(aten.gelu_backward)
def gelu_backward(grad: Value, x: Value, approximate: str = "none") -> Value:
    square = x * x
    if approximate != "tanh":
        return grad * (_normal_cdf(x) + x * apply("exp", square * -0.5) * (0.5 * _SQRT_2_OVER_PI))
    tanh = _gelu_tanh(x, square)
    half_slope = square * (1.5 * _SQRT_2_OVER_PI * _GELU_CUBIC) + 0.5 * _SQRT_2_OVER_PI
    return grad * (tanh * 0.5 + 0.5 + x * (1 - tanh * tanh) * half_slope)


@formula(aten.silu)
def silu(x: Value) -> Value:
    return x * apply("sigmoid", x)


@formula(aten.silu_backward)
def silu_backward(grad: Value, x: Value) -> Value:
    sigmoid = apply("sigmoid", x)
    return grad * sigmoid * (1 + x * (1 - sigmoid))


@formula(aten.sigmoid_backward)
def sigmoid_backward(grad: Value, y: Value) -> Value:
    return grad * (1 - y) * y


@formula(aten.tanh_backward)
def tanh_backward(grad: Value, y: Value) -> Value:
    return grad * (1 - y * y)


@rule(aten.threshold_backward)
def threshold_backward(grad: Value, x: Value, threshold: Scalar) -> Value:
    return where(x <= threshold, 0, grad)


@rule(aten.hardtanh)
def hardtanh(x: Value, min_val: float = -1, max_val: float = 1) -> Value:
    return clamped(x, min_val, max_val) if x.dtype.is_floating_point else clamped(x, int(min_val), int(max_val))


@formula(aten.leaky_relu)
def leaky_relu(x: Value, negative_slope: Scalar = 0.01) -> Value:
    return where(x > 0, x, x * negative_slope)


@rule(aten.native_dropout_backward)
def dropout_backward(grad: Value, mask: Value, scale: Scalar) -> Value:
    return grad.widened() * mask * scale


@rule(aten._safe_softmax)
def safe_softmax(x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    x, axes = x.to(dtype).widened(), x.axes(dim)
    if 0 in x.shape:
        return x
    peak = x.reduce("amax", axes, keepdim=True)
    weights = apply("exp", x - peak)
    return where(peak.eq(-math.inf), 0, weights / weights.reduce("sum", axes, keepdim=True))


@formula(aten._softmax_backward_data)
def softmax_backward(grad: Value, y: Value, dim: int, input_dtype: torch.dtype) -> Value:
    return y * (grad - (grad * y).reduce("sum", y.axes(dim), keepdim=True))


def _lone_element(x: Value, axis: int) -> Value | None:
    if x.op == "cast" and isinstance(x.operands[0], Value):
        lone = _lone_element(x.operands[0], axis)
        return None if lone is None else lone.to(x.dtype)
    return x.lone[1] if x.lone is not None and x.lone[0] == axis else None


@formula(aten._log_softmax_backward_data)
def log_softmax_backward(grad: Value, y: Value, dim: int, input_dtype: torch.dtype) -> Value:
    lone = _lone_element(grad, y.axis(dim))
    # A sum starts from a positive zero.
    total = lone + 0 if lone is not None else grad.reduce("sum", y.axes(dim), keepdim=True)
    return grad - apply("exp", y) * total
