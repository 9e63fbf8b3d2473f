"""Merges the linear layers that read one tensor, such as attention's query, key and value, in Dynamo's graph.

One wide product is faster than several narrow ones, and so are its gradients. It is done only under autocast, which
copies the weights in any case.
"""

import operator
from collections import defaultdict
from typing import Any

import torch
from torch.fx import Graph, Node

from fuser.lowering.library import storage_of
from fuser.lowering.nodes import calls

# Each layer's columns must start where a library's vector accesses can.
_ALIGNED_COLUMNS = 8
# Views that any strides allow.
_TOLERANT_VIEWS = ("transpose", "permute", "unsqueeze", "expand", "reshape", "contiguous", "to", operator.getitem)


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _is_plain(node: Any) -> bool:
    """Whether it is an ordinary tensor that the graph never writes to."""
    example = _example(node)
    return type(example) is torch._subclasses.FakeTensor and example._version == 0


def _tolerates_gaps(node: Node) -> bool:
    """Whether everything that reads a result does the same if its rows lie apart."""
    for user in node.users:
        if user.op == "output" or "strid" in str(user.target) or not _is_plain(user):
            return False
        if storage_of(_example(user)) == storage_of(_example(node)):
            rows = _example(node).shape[:-1]
            splits_columns = user.target == "view" and str(_example(user).shape[: len(rows)]) == str(rows)
            if not (splits_columns or user.target in _TOLERANT_VIEWS) or not _tolerates_gaps(user):
                return False
    return True


def _kind(layer: Node) -> tuple[Any, ...] | None:
    """Equal for layers that can be merged."""
    parameters: list[Any] = [argument for argument in layer.args[1:] if argument is not None]
    if layer.kwargs or not all(map(_is_plain, (layer, layer.args[0], *parameters))):
        return None
    result, weight = _example(layer), _example(parameters[0])
    if weight.dtype == result.dtype or weight.dim() != 2 or not weight.is_contiguous():
        return None
    if not isinstance(weight.size(0), int) or weight.size(0) % _ALIGNED_COLUMNS or not _tolerates_gaps(layer):
        return None
    if any(parameter.op != "placeholder" for parameter in parameters):
        return None
    if any(_example(bias).shape != weight.shape[:1] for bias in parameters[1:]):
        return None
    return layer.args[0], *((example.dtype, example.requires_grad) for example in map(_example, (layer, *parameters)))


def _merge(layers: list[Node]) -> None:
    graph = layers[0].graph

    def call(target: Any, *args: Any) -> Node:
        node: Node = graph.call_function(target, args)
        node.meta["stack_trace"] = layers[0].meta.get("stack_trace")
        return node

    with graph.inserting_before(layers[0]):
        columns = zip(*(layer.args[1:] for layer in layers), strict=False)
        parameters = [call(torch.cat, list(column)) for column in columns if column[0] is not None]
        product = call(torch.nn.functional.linear, layers[0].args[0], *parameters)
        parts = call(torch.split, product, [_example(layer).size(-1) for layer in layers], -1)
        results = [call(operator.getitem, parts, position) for position in range(len(layers))]
    for layer, result in zip(layers, results, strict=True):
        result.meta = layer.meta
        layer.replace_all_uses_with(result)
        graph.erase_node(layer)


def _pays(layers: list[Node]) -> bool:
    # The gradients of the results must be copied side by side, which costs more than two layers save.
    return len(layers) > (2 if _example(layers[0]).requires_grad else 1)


def merge_projections(graph: Graph) -> None:
    groups = defaultdict(list)
    for node in calls(graph, torch.nn.functional.linear):
        if kind := _kind(node):
            groups[kind].append(node)
    for layers in list(filter(_pays, groups.values())):
        _merge(layers)
