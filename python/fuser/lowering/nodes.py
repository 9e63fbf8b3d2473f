"""Reads and edits traced FX graphs."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from fuser.lowering.library import leaves, storage_of
from fuser.lowering.rules import RULES, aten

_PROVENANCE = ("stack_trace", "partitioner_tag", "recompute", "ac_graph_id")


def calls(graph: Graph, *targets: Any) -> list[Node]:
    return [node for target in targets for node in graph.find_nodes(op="call_function", target=target)]


def is_backward(node: Node) -> bool:
    return node.meta.get("partitioner_tag") == "is_backward"


def same(first: Any, second: Any) -> bool:
    """Whether sizes, or like collections of them, are known to be equal. Unlike `==`, it adds no guard."""
    return str(first) == str(second)


def add_call(place: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    """Inserts a call before a node, as a part of the same step of the user's program."""
    with place.graph.inserting_before(place):
        node: Node = place.graph.call_function(target, args, kwargs)
    node.meta = {key: place.meta[key] for key in _PROVENANCE if key in place.meta}
    node.meta["val"] = target(*map_arg(args, lambda operand: operand.meta["val"]), **kwargs)
    return node


def replace_in_memory(old: Node, new: Node) -> None:
    """`new` also takes over the fake tensor, in whose memory the views lie."""
    new.meta["val"] = old.meta["val"]
    old.replace_all_uses_with(new)


def source_of(node: Node) -> Node:
    """Looks through the views that change nothing, and through a transpose of a transpose."""
    while node.target in (aten.alias.default, aten.detach.default):
        node = node.all_input_nodes[0]
    if node.target is aten.t.default and (inner := source_of(node.all_input_nodes[0])).target is aten.t.default:
        return source_of(inner.all_input_nodes[0])
    return node


def views_of(node: Node) -> list[Node]:
    """With itself."""
    views = (user for user in node.users if user.target in RULES and RULES[user.target].is_view)
    return [node, *(view for user in views for view in views_of(user))]


def returned_memory(graph: Graph) -> set[int | None]:
    return {storage_of(node.meta.get("val")) for node in graph.output_node().all_input_nodes} - {None}


def merge_duplicates(graph: Graph) -> None:
    """PyTorch's own pass would also merge two calls of `randn_like`, and it imports all of Inductor."""
    returned = returned_memory(graph)
    known: dict[tuple[Any, ...], Node] = {}
    for node in graph.nodes:
        is_operator = isinstance(node.target, torch._ops.OpOverload)
        if is_operator and node.target._schema.is_mutable:
            known.clear()
        is_pure = node.target in RULES and torch.Tag.nondeterministic_seeded not in node.target.tags
        # Each output needs memory of its own.
        if (is_pure or node.target is operator.getitem) and returned.isdisjoint(
            map(storage_of, leaves(node.meta.get("val")))
        ):
            twin = source_of(node)
            if twin is node:
                twin = known.setdefault((node.target, repr(node.args), repr(node.kwargs)), node)
            if twin is not node:
                node.replace_all_uses_with(twin)
                graph.erase_node(node)
