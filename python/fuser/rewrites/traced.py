"""Reads and edits the nodes of Dynamo's graph."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node


def example_of(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def is_plain(node: Any) -> bool:
    """Whether it is an ordinary tensor that the graph never writes to."""
    example = example_of(node)
    return type(example) is torch._subclasses.FakeTensor and example._version == 0


def is_static(node: Node) -> bool:
    return all(isinstance(size, int) for size in example_of(node).shape)


def named_arguments(node: Node, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """`defaults` has the function's parameters in their order."""
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}


def add_call(place: Node, target: Any, /, *args: Any, **kwargs: Any) -> Node:
    """Inserts a call before a node, at the same line of the user's program."""
    with place.graph.inserting_before(place):
        node: Node = place.graph.call_function(target, args, kwargs)
    node.meta["stack_trace"] = place.meta.get("stack_trace")
    return node


def replace(old: Node, new: Node) -> None:
    new.meta = old.meta
    old.replace_all_uses_with(new)
    old.graph.erase_node(old)
