"""What AOTAutograd knows about the graph that it is having compiled, and what its run-time wrapper would do."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import PlainAOTInput, SyntheticBaseAOTInput, ViewBaseAOTInput
from torch._functorch._aot_autograd.schemas import OutputType, ViewAndMutationMeta
from torch._guards import TracingContext
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter, torch.SymInt, int)
_NEEDING_NOTHING = (OutputType.non_alias, OutputType.is_input, OutputType.unsafe_view_alias)


def _descriptions(module: torch.fx.GraphModule) -> list[Any]:
    return [node.meta.get("desc") for node in module.graph.find_nodes(op="placeholder")]


def _metadata() -> ViewAndMutationMeta | None:
    context = TracingContext.try_get()
    return context.fw_metadata if context else None


def argument_indices(module: torch.fx.GraphModule) -> dict[int, int]:
    """For each placeholder that is one of Dynamo's, which."""
    return {position: entry.idx for position, entry in enumerate(_descriptions(module)) if type(entry) is PlainAOTInput}


def has_plain_arguments(module: torch.fx.GraphModule, count: int) -> bool:
    """Whether the graph takes Dynamo's `count` arguments as they come."""
    return _metadata() is not None and _descriptions(module) == [PlainAOTInput(index) for index in range(count)]


def has_merged_arguments(module: torch.fx.GraphModule) -> bool:
    return any(isinstance(entry, SyntheticBaseAOTInput | ViewBaseAOTInput) for entry in _descriptions(module))


def takes_plain_arguments(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> bool:
    """Whether Dynamo's graph takes and makes no tensor subclass, which the wrapper would take apart or put together."""
    made = (node.meta.get("example_value") for node in module.graph.output_node().all_input_nodes)
    return all(type(argument) in _PLAIN_TYPES for argument in example_inputs) and not any(
        map(is_traceable_wrapper_subclass, made)
    )


def returned_arguments() -> dict[int, int]:
    """The argument for each output that is an argument. The graph itself returns a mutated one's new value."""
    metadata = _metadata()
    if metadata is None:
        return {}
    return {
        metadata.num_mutated_inp_runtime_indices + position: output.base_idx
        for position, output in enumerate(metadata.output_info)
        if output.output_type == OutputType.is_input and output.base_idx is not None
    }


def wrapper_is_idle() -> bool:
    """Whether the wrapper of an inference graph does no more than to bump version counters and return arguments."""
    metadata = _metadata()
    return (
        metadata is not None
        and not TracingContext.get().fakify_first_call
        and metadata.num_mutated_inp_runtime_indices == 0
        and metadata.num_intermediate_bases == 0
        and metadata.grad_enabled_mutation is None
        and all(output.output_type in _NEEDING_NOTHING for output in metadata.output_info)
    )


def donated_arguments() -> list[int]:
    """Of a backward graph: the saved tensors that no user has seen."""
    metadata = _metadata()
    return list(metadata.bw_donated_idxs or []) if metadata else []


def visibly_mutated_arguments() -> list[int]:
    """Those whose version counters eager would bump."""
    metadata = _metadata()
    return list(metadata.mutated_graph_handled_indices_seen_by_autograd) if metadata else []
