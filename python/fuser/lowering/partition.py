"""Splits a joint graph into its forward and backward halves, saving as few bytes between them as a min-cut can."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch._functorch import partitioners
from torch.fx import GraphModule, Node

from fuser.lowering.layouts import choose_layouts
from fuser.lowering.rules import RULES, aten

_MAX_POOL_BACKWARD = (aten.max_pool2d_with_indices_backward.default, aten.max_pool3d_with_indices_backward.default)


@functools.cache
def _operator_types() -> partitioners.OpTypes:
    """PyTorch's lists are those of Inductor, which sees only what is left after its decompositions."""
    usual = partitioners.get_default_op_list()
    generated = {overload.overloadpacket for overload in RULES}
    cheap = {overload.overloadpacket for overload, rule in RULES.items() if rule.is_view} | {aten.constant_pad_nd}
    return replace(
        usual,
        fusible_ops=usual.fusible_ops | generated,
        recomputable_ops=usual.recomputable_ops | cheap,
    )


def _converted(node: Node, dtype: torch.dtype) -> Node:
    converted = node.graph.call_function(aten._to_copy.default, (node,), {"dtype": dtype})
    example = node.meta["val"]
    with example.fake_mode:
        converted.meta = {**node.meta, "val": example.to(dtype)}
    return converted


def _narrow_pooling_indices(joint: GraphModule) -> None:
    """A round trip through a narrower type gives the cut a cheaper place."""
    for rank, target in enumerate(_MAX_POOL_BACKWARD, start=2):
        for node in joint.graph.find_nodes(op="call_function", target=target):
            indices = node.args[-1]
            area = math.prod(node.meta["val"].shape[-rank:])
            if isinstance(area, int) and area < 2**31:
                with joint.graph.inserting_before(indices.next):
                    narrow = _converted(indices, torch.int16 if area < 2**15 else torch.int32)
                    node.replace_input_with(indices, _converted(narrow, torch.int64))


def partition(joint: GraphModule, inputs: Sequence[Any], **options: Any) -> tuple[GraphModule, GraphModule]:
    _narrow_pooling_indices(joint)
    choose_layouts(joint.graph)
    # The partitioner takes these lists from nowhere else. Dynamo's lock keeps other compilations out meanwhile.
    with mock.patch.object(partitioners, "get_default_op_list", return_value=_operator_types()):
        return partitioners.min_cut_rematerialization_partition(joint, inputs, **options)
