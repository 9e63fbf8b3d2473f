"""Rules for the negative log likelihood loss, which is also the second half of cross entropy."""

import torch

from fuser.lowering.indexing import take_along
from fuser.lowering.rules import aten, rule
from fuser.lowering.scalars import Size
from fuser.lowering.value import Value, where

_NONE, _MEAN = 0, 1  # values of `reduction`


def _beside_classes(x: Value, per_sample: Value) -> Value:
    """With an axis of size 1 where `x` has its classes."""
    return per_sample.reshape(x.resized(_class_axis(x), 1))


def _class_axis(x: Value) -> int:
    return min(1, x.rank - 1)


def _targets(x: Value, target: Value, weight: Value | None, ignored: Size) -> tuple[Value, Value, Value | None]:
    """Which samples count, each one's class (0 if it does not count), and its weight."""
    target = _beside_classes(x, target).to(torch.int64)
    counts = target.ne(ignored)
    classes = where(counts, target, 0)
    return counts, classes, None if weight is None else take_along(weight, 0, classes).widened()


@rule(aten.nll_loss_forward, aten.nll_loss2d_forward)
def nll_loss(x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: Size) -> tuple[Value, Value]:
    counts, classes, weights = _targets(x, target, weight, ignore_index)
    losses = -x.gather(_class_axis(x), classes).widened()
    losses = where(counts, losses if weights is None else losses * weights, 0)
    if reduction == _NONE and x.rank > 1:
        return losses.reshape(target.shape), x.builder.full((), 0, x.dtype)
    everything = x.axes(None)
    total = losses.reduce("sum", everything)
    total_weight = (counts.to(total.dtype) if weights is None else where(counts, weights, 0)).reduce("sum", everything)
    return total / total_weight if reduction == _MEAN else total, total_weight


@rule(aten.nll_loss_backward, aten.nll_loss2d_backward)
def nll_loss_backward(
    grad: Value, x: Value, target: Value, weight: Value | None, reduction: int, ignore_index: Size, total_weight: Value
) -> Value:
    counts, classes, weights = _targets(x, target, weight, ignore_index)
    slope = -(_beside_classes(x, grad) if reduction == _NONE else grad).widened()
    if reduction == _MEAN:
        slope = slope / total_weight.widened()
    axis = _class_axis(x)
    hit = x.builder.arange(x.shape[axis]).along(axis, x.rank).eq(classes)
    slope = where(counts, slope if weights is None else slope * weights, 0)
    result = where(hit, slope, 0)
    result.lone = axis, slope
    return result
