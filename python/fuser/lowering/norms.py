"""Rules for the layer, RMS, group and batch norms, and their gradients."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from fuser.lowering.rules import aten, rule
from fuser.lowering.scalars import Scalar, Size
from fuser.lowering.value import Shape, Value, apply

Gradients: TypeAlias = tuple[Value | None, ...]

# A kernel can sum no longer segment of a row, and the sums of shorter ones would take too much memory traffic.
_SHORTEST_RUN, _LONGEST_RUN = 16, 128


def _statistics(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    return x.reduce("mean", axes, keepdim=True), x.reduce("var", axes, keepdim=True, correction=0)


def _affine(x: Value, weight: Value | None, bias: Value | None = None, shape: Shape | None = None) -> Value:
    """`shape` makes the parameters broadcast."""
    if weight is not None:
        x = x * weight.reshape(shape or weight.shape)
    return x if bias is None else x + bias.reshape(shape or bias.shape)


def _sum(x: Value, axes: Sequence[int]) -> Value:
    return x.reduce("sum", axes) if axes else x


def _input_gradient(grad: Value, normal: Value, rstd: Value, axes: Sequence[int]) -> Value:
    """From the gradient of `normal`, which is (x - mean) * rstd."""
    slope = (grad * normal).reduce("mean", axes, keepdim=True)
    return (grad - grad.reduce("mean", axes, keepdim=True) - normal * slope) * rstd


def _outer_and_inner(x: Value, inner_shape: Sequence[Size]) -> tuple[range, range]:
    return range(x.rank - len(inner_shape)), range(x.rank - len(inner_shape), x.rank)


@rule(aten.native_layer_norm)
def layer_norm(
    x: Value, inner_shape: Sequence[Size], weight: Value | None, bias: Value | None, eps: Scalar
) -> tuple[Value, Value, Value]:
    x = x.widened()
    mean, variance = _statistics(x, _outer_and_inner(x, inner_shape)[1])
    rstd = apply("rsqrt", variance + eps)
    return _affine((x - mean) * rstd, weight, bias), mean, rstd


@rule(aten.native_layer_norm_backward)
def layer_norm_backward(
    grad: Value, x: Value, inner_shape: Sequence[Size], mean: Value, rstd: Value, weight: Value | None, *_: Any
) -> Gradients:
    outer, inner = _outer_and_inner(x, inner_shape)
    per_row = (*x.shape[: len(outer)], *[1] * len(inner))
    grad, rstd = grad.widened(), rstd.reshape(per_row)
    normal = (x.widened() - mean.reshape(per_row)) * rstd
    return _input_gradient(_affine(grad, weight), normal, rstd, inner), _sum(grad * normal, outer), _sum(grad, outer)


@rule(aten._fused_rms_norm)
def rms_norm(x: Value, inner_shape: Sequence[Size], weight: Value | None, eps: Scalar | None) -> tuple[Value, Value]:
    x = x.widened()
    power = (x * x).reduce("mean", _outer_and_inner(x, inner_shape)[1], keepdim=True)
    rstd = apply("rsqrt", power + (torch.finfo(x.dtype).eps if eps is None else eps))
    return _affine(x * rstd, weight), rstd


@rule(aten._fused_rms_norm_backward)
def rms_norm_backward(
    grad: Value, x: Value, inner_shape: Sequence[Size], rstd: Value, weight: Value | None, mask: Any
) -> Gradients:
    outer, inner = _outer_and_inner(x, inner_shape)
    grad, normal = grad.widened(), x.widened() * rstd
    weighted = _affine(grad, weight)
    slope = (weighted * normal).reduce("mean", inner, keepdim=True)
    return (weighted - normal * slope) * rstd, _sum(grad * normal, outer)


def _grouped(x: Value, groups: int) -> tuple[Value, Shape, range]:
    """With its channels split in groups; then the shape of a parameter, and the axes within a group."""
    split = (groups, x.shape[1] // groups)
    return x.reshape((x.shape[0], *split, *x.shape[2:])).widened(), (*split, *[1] * (x.rank - 2)), range(2, x.rank + 1)


@rule(aten.native_group_norm)
def group_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: Scalar,
) -> tuple[Value, Value, Value]:
    grouped, per_channel, within = _grouped(x, groups)
    mean, variance = _statistics(grouped, within)
    rstd = apply("rsqrt", variance + eps)
    y = _affine((grouped - mean) * rstd, weight, bias, per_channel)
    return y.reshape(x.shape), mean.reshape((batch, groups)), rstd.reshape((batch, groups))


@rule(aten.native_group_norm_backward)
def group_norm_backward(
    grad: Value,
    x: Value,
    mean: Value,
    rstd: Value,
    weight: Value | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    mask: Any,
) -> Gradients:
    grouped, per_channel, within = _grouped(x, groups)
    per_group = (batch, groups, *[1] * len(within))
    grad, rstd = _grouped(grad, groups)[0], rstd.reshape(per_group)
    normal = (grouped - mean.reshape(per_group)) * rstd
    x_grad = _input_gradient(_affine(grad, weight, shape=per_channel), normal, rstd, within)
    is_planar = x.example is not None and x.example.is_contiguous()
    sums = (_channel_sum(term, is_planar).reshape([channels]) for term in (grad * normal, grad))
    return x_grad.reshape(x.shape), *sums


def _channel_sum(grouped: Value, is_planar: bool) -> Value:
    """Where it can, it first sums whole groups or segments of them, which their own kernel does on its way."""
    batch, groups, channels, *sides = grouped.shape
    area = math.prod(sides)
    run = area if channels == 1 else math.gcd(area, _LONGEST_RUN) if isinstance(area, int) and is_planar else 1
    if run == 1 or (channels != 1 and run < _SHORTEST_RUN):
        return _sum(grouped, [0, *range(3, grouped.rank)])
    return _sum(_sum(grouped.reshape((batch, groups, channels, 1 if run == area else area // run, run)), [4]), [0, 3])


def _per_channel(x: Value) -> tuple[Shape, list[int]]:
    """The shape of a batch norm's parameter, and the axes that share one."""
    return (x.shape[1], *[1] * (x.rank - 2)), [0, *range(2, x.rank)]


@rule(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_history(
    x: Value, weight: Value | None, bias: Value | None, training: bool, momentum: Scalar, eps: Scalar
) -> tuple[Value, ...]:
    return _batch_norm_in_training(x, weight, bias, eps)[:3]


def _batch_norm_in_training(x: Value, weight: Value | None, bias: Value | None, eps: Scalar) -> tuple[Value, ...]:
    """The result, then each channel's mean, rstd and variance."""
    x = x.widened()
    shape, shared = _per_channel(x)
    mean, variance = _statistics(x, shared)
    rstd = apply("rsqrt", variance + eps)
    y = _affine((x - mean) * rstd, weight, bias, shape)
    return y, *(statistic.reshape(shape[:1]) for statistic in (mean, rstd, variance))


@rule(aten._native_batch_norm_legit_no_training)
def batch_norm_in_evaluation(
    x: Value, weight: Value | None, bias: Value | None, mean: Value, variance: Value, momentum: Scalar, eps: Scalar
) -> tuple[Value, ...]:
    shape = _per_channel(x)[0]
    rstd = apply("rsqrt", variance.widened() + eps)
    return _affine((x.widened() - mean.reshape(shape)) * rstd.reshape(shape), weight, bias, shape), mean, rstd


@rule(aten._native_batch_norm_legit_functional)
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    old_mean: Value,
    old_variance: Value,
    training: bool,
    momentum: Scalar,
    eps: Scalar,
) -> tuple[Value, ...]:
    if not training:
        return *batch_norm_in_evaluation(x, weight, bias, old_mean, old_variance, momentum, eps), old_mean, old_variance
    y, mean, rstd, variance = _batch_norm_in_training(x, weight, bias, eps)
    count = math.prod(x.shape[axis] for axis in _per_channel(x)[1])
    unbiased = variance * count / (count - 1)
    running = ((old_mean, mean), (old_variance, unbiased))
    return y, mean, rstd, *(old.widened() * (1 - momentum) + new * momentum for old, new in running)


@rule(aten.native_batch_norm_backward)
def batch_norm_backward(
    grad: Value,
    x: Value,
    weight: Value | None,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    rstd: Value,
    training: bool,
    eps: Scalar,
    mask: Any,
) -> Gradients:
    if not training:
        mean, rstd = running_mean, apply("rsqrt", running_variance.widened() + eps)
    shape, shared = _per_channel(x)
    grad, rstd = grad.widened(), rstd.reshape(shape)
    normal = (x.widened() - mean.reshape(shape)) * rstd
    weight_grad, bias_grad = (term.reduce("sum", shared, keepdim=True) for term in (grad * normal, grad))
    if training:
        count = math.prod(x.shape[axis] for axis in shared)
        grad = grad - bias_grad / count - normal * (weight_grad / count)
    x_grad = grad * _affine(rstd.widened(), weight, shape=shape)
    return x_grad, weight_grad.reshape(shape[:1]), bias_grad.reshape(shape[:1])
