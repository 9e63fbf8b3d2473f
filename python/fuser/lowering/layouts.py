"""Keeps the images around 16-bit convolutions channels-last, which cuDNN would otherwise transpose at every call.

A tensor changes its strides only where neither the user nor another library call can see them. The choices are notes
on the FX nodes, so PyTorch can still run the graph as it was traced.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fuser.lowering.library import leaves, storage_of
from fuser.lowering.rules import RULES, aten

_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_BY_ADDRESS = (aten.as_strided.default, aten.as_strided_scatter.default)
_RELAID = "fuser_relaid"


def is_planar(example: Any) -> bool:
    """Whether it is a batch of images of a fixed size, with whole planes one after another."""
    return (
        isinstance(example, torch.Tensor)
        and example.dim() == 4
        and example.layout == torch.strided
        and all(isinstance(size, int) for size in example.shape[1:])
        and example.is_contiguous()
        and not example.is_contiguous(memory_format=torch.channels_last)
    )


def channels_last(example: Any) -> Any:
    """A fake result, with new fake tensors in the place of the planar ones."""
    if isinstance(example, list | tuple):
        return [channels_last(item) for item in example]
    return torch.empty_like(example, memory_format=torch.channels_last) if is_planar(example) else example


def runs_channels_last(node: Node) -> bool:
    if node.target not in _CONVOLUTIONS:
        return False
    examples = leaves([tensor.meta.get("val") for tensor in (node, *node.all_input_nodes)])
    return any(is_planar(example) and example.itemsize == 2 for example in examples)


def example_of(node: Node) -> Any:
    """A node's fake result, with the strides that it is to have."""
    return node.meta.get(_RELAID, node.meta.get("val"))


def as_traced(module: GraphModule) -> Callable[[list[Any]], Any]:
    """Runs a graph in PyTorch, whose views need arguments that lie no less simply than they did in the trace."""
    relaid = [_RELAID in node.meta for node in module.graph.find_nodes(op="placeholder")]
    return lambda arguments: module(*(x.contiguous() if flag else x for x, flag in zip(arguments, relaid, strict=True)))


def _maker(node: Node) -> Node:
    return node.all_input_nodes[0] if node.target is operator.getitem else node


def _results(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem] or [node]


def _takes_any_strides(node: Node) -> bool:
    maker = _maker(node)
    return (maker.target in RULES and maker.target not in _BY_ADDRESS) or runs_channels_last(maker)


def _neighbours(node: Node) -> Iterator[Node]:
    for step in filter(_takes_any_strides, (_maker(node), *node.users)):
        yield from (*step.all_input_nodes, *_results(step))


def _images_around(convolutions: list[Node]) -> set[Node]:
    waiting = [node for call in convolutions for node in (*call.all_input_nodes, *_results(call))]
    found = set()
    while waiting:
        if (node := waiting.pop()) not in found and is_planar(node.meta.get("val")):
            found.add(node)
            waiting.extend(_neighbours(node))
    return found


def choose_layouts(graph: Graph) -> None:
    """Takes an inference graph or a joint one, whose outputs are all the user's."""
    convolutions = list(filter(runs_channels_last, graph.nodes))
    if not convolutions:
        return
    memories = {storage_of(node.meta["val"]) for node in _images_around(convolutions)}
    for node in graph.nodes:
        if not _takes_any_strides(node):
            memories -= {storage_of(seen.meta.get("val")) for seen in (node, *node.all_input_nodes)}

    def relaid(example: Any) -> Any:
        return channels_last(example) if storage_of(example) in memories else example

    for node in graph.nodes:
        example = node.meta.get("val")
        if not memories.isdisjoint(map(storage_of, leaves(example))):
            node.meta[_RELAID] = list(map(relaid, example)) if isinstance(example, list | tuple) else relaid(example)
