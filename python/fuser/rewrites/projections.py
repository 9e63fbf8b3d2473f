"""Merges the linear layers that read one tensor, such as attention's query, key and value, in Dynamo's graph.

One wide product is faster than several narrow ones, and so are its gradients. It is done only under autocast, which
copies the weights in any case.
"""

import functools
import operator
from collections import defaultdict
from typing import Any

import torch
from torch.fx import Graph, Node

from fuser.lowering.library import storage_of
from fuser.lowering.nodes import calls, same
from fuser.rewrites.traced import add_call, example_of, is_plain, replace

# Each layer's columns must start where a library's vector accesses can.
_ALIGNED_COLUMNS = 8
# Views that any strides allow.
_TOLERANT_VIEWS = ("transpose", "permute", "unsqueeze", "expand", "reshape", "contiguous", "to", operator.getitem)


def _tolerates_gaps(node: Node) -> bool:
    """Whether everything that reads a result does the same if its rows lie apart."""
    for user in node.users:
        if user.op == "output" or "strid" in str(user.target) or not is_plain(user):
            return False
        if storage_of(example_of(user)) == storage_of(example_of(node)):
            rows = example_of(node).shape[:-1]
            splits_columns = user.target == "view" and same(example_of(user).shape[: len(rows)], rows)
            if not (splits_columns or user.target in _TOLERANT_VIEWS) or not _tolerates_gaps(user):
                return False
    return True


def _kind(layer: Node) -> tuple[Any, ...] | None:
    """Equal for layers that can be merged."""
    parameters: list[Any] = [argument for argument in layer.args[1:] if argument is not None]
    if layer.kwargs or not all(map(is_plain, (layer, layer.args[0], *parameters))):
        return None
    result, weight = example_of(layer), example_of(parameters[0])
    if weight.dtype == result.dtype or weight.dim() != 2 or not weight.is_contiguous():
        return None
    if not isinstance(weight.size(0), int) or weight.size(0) % _ALIGNED_COLUMNS or not _tolerates_gaps(layer):
        return None
    if any(parameter.op != "placeholder" for parameter in parameters):
        return None
    if any(example_of(bias).shape != weight.shape[:1] for bias in parameters[1:]):
        return None
    return layer.args[0], *((example.dtype, example.requires_grad) for example in map(example_of, (layer, *parameters)))


def _merge(layers: list[Node]) -> None:
    call = functools.partial(add_call, layers[0])
    columns = zip(*(layer.args[1:] for layer in layers), strict=False)
    parameters = [call(torch.cat, list(column)) for column in columns if column[0] is not None]
    product = call(torch.nn.functional.linear, layers[0].args[0], *parameters)
    parts = call(torch.split, product, [example_of(layer).size(-1) for layer in layers], -1)
    for position, layer in enumerate(layers):
        replace(layer, add_call(layer, operator.getitem, parts, position))


def merge_projections(graph: Graph) -> None:
    groups = defaultdict(list)
    for node in calls(graph, torch.nn.functional.linear):
        if kind := _kind(node):
            groups[kind].append(node)
    for layers in groups.values():
        if len(layers) > 1:
            _merge(layers)
