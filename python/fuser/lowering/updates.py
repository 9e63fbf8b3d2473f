"""Assignments to a small slice of an input, as scatters, which then write just that slice into the input."""

import math

from torch.fx import Graph, Node

from fuser.lowering.layouts import example_of
from fuser.lowering.rules import IN_PLACE_RULES, aten
from fuser.lowering.scalars import Scalars, plain

# A scatter writes fewer elements at a time than a pass over the whole input does.
_LEAST_RATIO = 8
_UPDATES = (aten.index_put.default, aten.slice_scatter.default, aten.select_scatter.default)
_PAST_ANY_END = 2**63 - 1


def drop_whole_slices(graph: Graph) -> None:
    """With dynamic shapes, each `:` in an assignment to an input slices the whole of it and puts the whole back."""
    stores = graph.find_nodes(op="call_function", target=aten.copy_.default)
    mutated = {store.args[0] for store in stores}
    for node in list(graph.nodes) if mutated else []:
        if node.target not in (aten.slice.Tensor, aten.slice_scatter.default) or node.args[0] not in mutated:
            continue
        puts_back = node.target is aten.slice_scatter.default
        same = node.args[puts_back]
        if node.args[2 + puts_back :] != (0, _PAST_ANY_END) or any(user.op == "output" for user in node.users):
            continue
        if not puts_back or (same.target in _UPDATES and len(same.users) == 1 and _layout(same) == _layout(node)):
            node.replace_all_uses_with(same)
            graph.erase_node(node)


def _layout(node: Node) -> list[object]:
    example = example_of(node)
    return [example.dtype, *map(plain, example.stride())]


def updates_in_place(node: Node, scalars: Scalars) -> bool:
    """Whether a node puts a small part into an input that gets the result, and that nothing else reads."""
    if node.target not in IN_PLACE_RULES:
        return False
    whole, part = node.args[:2]
    if not isinstance(whole, Node) or not isinstance(part, Node) or whole.op != "placeholder":
        return False
    stores = [user for user in node.users if user.target is aten.copy_.default and user.args[:2] == (whole, node)]
    others = [user for user in whole.users if user is not node and user not in stores]
    elements = [scalars.usual(plain(math.prod(example_of(each).shape))) for each in (whole, part)]
    return (
        bool(stores)
        and elements[0] >= _LEAST_RATIO * elements[1]
        and all(user.op != "output" for user in node.users)
        and all(_takes_only_the_shape(user, whole) for user in others)
    )


def _takes_only_the_shape(user: Node, source: Node) -> bool:
    if user.target in (aten.slice.Tensor, aten.select.int):
        return all(_takes_only_the_shape(each, user) for each in user.users)
    if user.target in (aten.sym_size.int, aten.sym_stride.int):
        return True
    return user.target in (aten.copy.default, aten.fill.Tensor, aten.fill.Scalar) and source not in user.args[1:]
