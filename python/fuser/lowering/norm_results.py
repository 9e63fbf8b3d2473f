"""Spells a norm's result as pointwise work on its statistics, so that the backward graph can compute it again.

Where the norm has a gradient, that reads the input and the statistics. An activation after it then saves nothing more.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx import Graph, Node

from fuser.lowering.nodes import add_call, calls, is_backward, replace_in_memory, same, source_of, views_of
from fuser.lowering.rules import RULES, aten
from fuser.lowering.value import wide

_Call: TypeAlias = Callable[..., Node]  # adds a node to the graph

_LAYER, _GROUP = aten.native_layer_norm.default, aten.native_group_norm.default
_BATCH = (aten._native_batch_norm_legit_functional.default, aten._native_batch_norm_legit.no_stats)
_NORM_GRADIENTS = (
    aten.native_layer_norm_backward.default,
    aten.native_group_norm_backward.default,
    aten.native_batch_norm_backward.default,
)
_IS_TRAINING = -3  # among the arguments of a batch norm
_MOST_STEPS = 4  # from a result to the activation


def spell_norm_results(joint: Graph) -> None:
    for norm in calls(joint, _LAYER, _GROUP, *_BATCH):
        result = next((user for user in norm.users if user.args[1] == 0), None)
        if result is None or not _has_own_statistics(norm):
            continue
        masks = _relu_masks(result)
        if masks or _reaches_a_gradient(result, _MOST_STEPS):
            _spell(result, norm, masks)


def _is_pointwise(target: Any) -> bool:
    return torch.Tag.pointwise in target.tags


def _has_own_statistics(norm: Node) -> bool:
    """Whether it finds them, and they can be had unrounded. On the CPU those of a narrow input are not."""
    result, mean = norm.meta["val"][:2]
    is_training = norm.target in (_LAYER, _GROUP) or bool(norm.args[_IS_TRAINING])
    return is_training and not same(result.numel(), 0) and (norm.target is _GROUP or mean.itemsize >= 4)


def _relu_masks(result: Node) -> list[Node]:
    """The gradients of a ReLU, which read its result and could as well read its operand."""
    relus = [user for user in result.users if user.target is aten.relu.default]
    return [
        user
        for relu in relus
        for view in views_of(relu)
        for user in view.users
        if user.target is aten.threshold_backward.default and source_of(user.all_input_nodes[-1]) is relu
    ]


def _reaches_a_gradient(node: Node, steps: int) -> bool:
    """Whether generated work of the backward graph reads it, or reads what pointwise work makes of it."""
    for user in (user for view in views_of(node) for user in view.users):
        if user.target not in RULES or RULES[user.target].is_view or user.target is aten.relu.default:
            continue
        if is_backward(user) and user.target not in _NORM_GRADIENTS:
            return True
        if steps > 0 and _is_pointwise(user.target) and _reaches_a_gradient(user, steps - 1):
            return True
    return False


def _spell(result: Node, norm: Node, masks: list[Node]) -> None:
    call, example = functools.partial(add_call, result), result.meta["val"]
    x = call(aten._to_copy.default, norm.args[0], dtype=wide(example.dtype))
    # A group norm's statistics have the type of its input.
    source = call(_GROUP, x, None, None, *norm.args[3:]) if norm.target is _GROUP else norm
    statistics = [call(operator.getitem, source, position) for position in (1, 2)]
    order = torch.contiguous_format if example.is_contiguous() else torch.preserve_format
    y = call(aten._to_copy.default, _steps(call, norm, x, statistics), dtype=example.dtype, memory_format=order)
    if not example.is_contiguous() and not same(y.meta["val"].stride(), example.stride()):
        return
    replace_in_memory(result, y)
    for mask in masks:
        mask.update_arg(1, y)
    for position, statistic in enumerate(statistics if source is not norm else (), start=1):
        for old in [user for user in norm.users if user.args[1] == position]:
            old.replace_all_uses_with(call(aten._to_copy.default, statistic, dtype=old.meta["val"].dtype))


def _steps(call: _Call, norm: Node, x: Node, statistics: list[Node]) -> Node:
    """Those of the norm's rule."""
    if norm.target is _LAYER:
        return _normalized(call, x, [*statistics, *norm.args[2:4]])
    shape = x.meta["val"].shape
    if norm.target is not _GROUP:
        return _normalized(call, x, _shaped(call, [*statistics, *norm.args[1:3]], [-1, *[1] * (len(shape) - 2)]))
    batch, _, area, groups = norm.args[3:7]
    per_group = _shaped(call, statistics, [batch, groups, 1, 1, 1])
    per_channel = _shaped(call, norm.args[1:3], [groups, -1, 1, 1])
    # With four dims it would be taken for an image, and laid out as one.
    y = _normalized(call, call(aten.reshape.default, x, [batch, groups, -1, 1, area]), per_group + per_channel)
    sizes = [size if isinstance(size, int) else call(aten.sym_size.int, x, dim) for dim, size in enumerate(shape)]
    return call(aten.reshape.default, y, sizes)


def _shaped(call: _Call, nodes: Sequence[Any], shape: list[Any]) -> list[Node | None]:
    return [None if node is None else call(aten.reshape.default, node, shape) for node in nodes]


def _normalized(call: _Call, y: Node, operands: Sequence[Any]) -> Node:
    """The operands are the mean, rstd, the weight and the bias."""
    for step, operand in zip((aten.sub, aten.mul, aten.mul, aten.add), operands, strict=True):
        y = y if operand is None else call(step.Tensor, y, operand)
    return y
