"""Splits a joint graph into its forward and backward halves, saving as few bytes between them as a min-cut can."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

from torch._functorch import config, partitioners
from torch.fx import Graph, GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from fuser.lowering.complex_parts import split_complex
from fuser.lowering.gradients import rewrite_gradients
from fuser.lowering.layouts import choose_layouts
from fuser.lowering.nodes import calls, merge_duplicates, views_of
from fuser.lowering.norm_results import spell_norm_results
from fuser.lowering.rules import RULES, aten
from fuser.lowering.scalars import UnsupportedError


@functools.cache
def _operator_types() -> partitioners.OpTypes:
    """PyTorch's lists are those of Inductor, which sees only what is left after its decompositions."""
    usual = partitioners.get_default_op_list()
    generated = {overload.overloadpacket for overload in RULES}
    cheap = {overload.overloadpacket for overload, rule in RULES.items() if rule.is_view}
    cheap |= {aten.constant_pad_nd, aten.embedding, aten.view_as_real}
    return replace(
        usual,
        fusible_ops=usual.fusible_ops | generated,
        recomputable_ops=usual.recomputable_ops | cheap,
    )


def _keep_readers_of_overwritten_inputs(joint: Graph) -> None:
    """Computed again in the backward graph, they would find what the forward graph has stored since."""
    for store in calls(joint, aten.copy_.default):
        for view in views_of(store.all_input_nodes[0]):
            for reader in view.users:
                if reader is not store and _operator_types().is_recomputable(reader):
                    reader.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def partition(joint: GraphModule, inputs: Sequence[Any], **options: Any) -> tuple[GraphModule, GraphModule]:
    if calls(joint.graph, aten._unique.default):
        # Traced in the gradient of index_fill, its result gets a fixed size.
        raise UnsupportedError("the number of unique elements depends on data")
    split_complex(joint.graph)
    spell_norm_results(joint.graph)
    merge_duplicates(joint.graph)
    rewrite_gradients(joint.graph)
    _keep_readers_of_overwritten_inputs(joint.graph)
    choose_layouts(joint.graph)
    # The partitioner takes these lists from nowhere else. Dynamo's lock keeps other compilations out meanwhile.
    with (
        mock.patch.object(partitioners, "get_default_op_list", return_value=_operator_types()),
        config.patch(cse=False),
    ):
        return partitioners.min_cut_rematerialization_partition(joint, inputs, **options)
