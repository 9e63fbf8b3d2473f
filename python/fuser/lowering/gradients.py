"""Rewrites the backward half of a joint graph, so that it reads less and the partition finds a cheaper cut."""

import math
from typing import Any

import torch
from torch.fx import Graph, Node

from fuser.lowering.library import storage_of
from fuser.lowering.nodes import add_call, calls, is_backward, replace_in_memory, returned_memory, same
from fuser.lowering.rules import aten

_MAX_POOL_BACKWARD: dict[Any, int] = {
    aten.max_pool2d_with_indices_backward.default: 2,
    aten.max_pool3d_with_indices_backward.default: 3,
}
_IS_TRAINING = 7  # among the arguments of native_batch_norm_backward


def rewrite_gradients(joint: Graph) -> None:
    for node in calls(joint, *_MAX_POOL_BACKWARD):
        _narrow_indices(node)
    for node in calls(joint, aten.native_batch_norm_backward.default):
        if node.args[_IS_TRAINING]:
            # It takes the running statistics and does not read them.
            node.update_arg(3, None)
            node.update_arg(4, None)
    for node in calls(joint, aten.embedding_dense_backward.default):
        _accumulate_in_tied_gradient(node)
    returned = returned_memory(joint)
    for node in calls(joint, aten._to_copy.default):
        if is_backward(node) and storage_of(node.meta["val"]) in returned:
            _multiply_into_float32(node)


def _converted(place: Node, node: Node, dtype: torch.dtype) -> Node:
    return add_call(place, aten._to_copy.default, node, dtype=dtype)


def _narrow_indices(backward: Node) -> None:
    """A round trip through a narrower type gives the cut a cheaper place."""
    indices = backward.all_input_nodes[-1]
    area = math.prod(backward.meta["val"].shape[-_MAX_POOL_BACKWARD[backward.target] :])
    if isinstance(area, int) and area < 2**31:
        narrow = _converted(indices.next, indices, torch.int16 if area < 2**15 else torch.int32)
        backward.replace_input_with(indices, _converted(backward, narrow, torch.int64))


def _accumulate_in_tied_gradient(backward: Node) -> None:
    """A table that is also the output layer gets its rows added to that layer's gradient, and not to zeros."""
    grad, index, _, padding, by_frequency = backward.args
    total = next(iter(backward.users), backward)
    if len(backward.users) != 1 or total.target is not aten.add.Tensor or total.kwargs or padding != -1 or by_frequency:
        return
    others = [node for node in total.all_input_nodes if node is not backward]
    kinds = [(val.dtype, val.shape, val.stride()) for val in (node.meta["val"] for node in (backward, *others))]
    if others and same(*kinds) and backward.meta["val"].itemsize >= 4:
        replace_in_memory(total, add_call(total, aten.index_put.default, others[0], [index], grad, True))


def _multiply_into_float32(cast: Node) -> None:
    """Under autocast, a weight's gradient is widened at once. cuBLAS can write its float32 sums instead."""
    product = cast.all_input_nodes[0]
    if product.target is not aten.mm.default or len(product.users) != 1:
        return
    narrow, wide = product.meta["val"], cast.meta["val"]
    is_widening = narrow.dtype in (torch.float16, torch.bfloat16) and wide.dtype == torch.float32
    if is_widening and narrow.is_cuda and narrow.device == wide.device and same(narrow.stride(), wide.stride()):
        # In the product's own place, so that its operands are freed as early.
        replace_in_memory(cast, add_call(product, aten.mm.dtype, *product.args, torch.float32))
