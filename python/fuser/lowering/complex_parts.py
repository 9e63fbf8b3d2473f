"""Turns complex arithmetic that starts and ends in real tensors, as a rotary embedding does, into work on its parts."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from fuser.lowering.library import leaves
from fuser.lowering.nodes import add_call, replace_in_memory, same
from fuser.lowering.rules import RULES, aten

Parts: TypeAlias = tuple[Any, Any]  # the real and the imaginary one, each a node or a number

# Each does the same to both parts.
_MOVEMENTS = """
    alias detach squeeze unsqueeze expand permute transpose t slice select split split_with_sizes
    unbind clone cat stack flip repeat index index_select slice_backward select_backward neg sum
"""
_REAL_TYPES = {torch.complex64: torch.float32, torch.complex128: torch.float64}


def _tensors(*nodes: Node) -> list[torch.Tensor]:
    return [example for example in leaves([node.meta.get("val") for node in nodes]) if torch.is_tensor(example)]


def _is_tensor(operand: Any) -> bool:
    return isinstance(operand, Node) and bool(_tensors(operand))


def _is_complex(node: Node) -> bool:
    return any(example.is_complex() for example in _tensors(node))


class _Splitter:
    def __init__(self) -> None:
        self.parts: dict[Node, Parts] = {}
        self.joined: dict[Node, Node] = {}
        self.place: Node

    def call(self, target: Any, *args: Any, **kwargs: Any) -> Node:
        return add_call(self.place, target, *args, **kwargs)

    def parts_of(self, node: Node) -> Parts:
        if node not in self.parts:  # an input
            self.parts[node] = self.from_pairs(self.call(aten.view_as_real.default, node))
        return self.parts[node]

    def promoted(self, operand: Any) -> Parts:
        """In the result's type. A real operand gets an imaginary zero as in eager, where an infinity makes it NaN."""
        if not isinstance(operand, Node):
            return operand.real, operand.imag
        if not _is_tensor(operand):
            return operand, 0
        dtype = _REAL_TYPES[self.place.meta["val"].dtype]
        parts = (
            self.parts_of(operand) if _is_complex(operand) else (operand, self.call(aten.zeros_like.default, operand))
        )
        real, imaginary = (
            part if part.meta["val"].dtype == dtype else self.call(aten._to_copy.default, part, dtype=dtype)
            for part in parts
        )
        return real, imaginary

    def from_pairs(self, pairs: Node) -> Parts:
        return self.call(aten.select.int, pairs, -1, 0), self.call(aten.select.int, pairs, -1, 1)

    def polar(self, length: Node, angle: Node) -> Parts:
        cos, sin = self.call(aten.cos.default, angle), self.call(aten.sin.default, angle)
        return self.call(aten.mul.Tensor, length, cos), self.call(aten.mul.Tensor, length, sin)

    def conjugate(self, z: Node) -> Parts:
        real, imaginary = self.parts_of(z)
        return real, self.call(aten.neg.default, imaginary)

    def product(self, z: Node, w: Any) -> Parts:
        factors = self.promoted(w)
        ac, ad, bc, bd = (self.call(aten.mul.Tensor, part, factor) for part in self.promoted(z) for factor in factors)
        return self.call(aten.sub.Tensor, ac, bd), self.call(aten.add.Tensor, ad, bc)

    def total(self, z: Node, w: Any) -> Parts:
        """Eager multiplies the second operand by `alpha`, also when that is 1."""
        (a, b), (c, d) = self.promoted(z), self.product(w, 1) if _is_tensor(w) else self.promoted(w)
        return self.call(self.place.target, a, c), self.call(self.place.target, b, d)

    def moved(self, *args: Any, **kwargs: Any) -> Parts:
        def part(side: int) -> Node:
            own: Any = map_arg(args, lambda node: self.parts_of(node)[side] if _is_complex(node) else node)
            return self.call(self.place.target, *own, **kwargs)

        return part(0), part(1)

    def reshaped(self, z: Node, shape: Any) -> Parts:
        """Not as a view, since a part may lie otherwise than the whole."""
        real, imaginary = (self.call(aten.reshape.default, part, shape) for part in self.parts_of(z))
        return real, imaginary

    def join(self, z: Node) -> Node:
        """As `view_as_real` would lie in memory."""
        order = [*z.meta["val"].dim_order(), z.meta["val"].dim()]
        pairs = self.call(
            aten.stack.default, [self.call(aten.permute.default, x, order[:-1]) for x in self.parts[z]], -1
        )
        pairs.meta["val"] = self.place.meta["val"].permute(order)  # the memory that an output may lie in
        return self.call(aten.permute.default, pairs, [order.index(dim) for dim in range(len(order))])

    def split(self, node: Node) -> None:
        self.place = node
        if node.target is not aten.view_as_real.default:
            self.parts[node] = _FORMULAS[node.target](self, *node.args, **node.kwargs)
            return
        (z,) = node.all_input_nodes
        if z not in self.joined:
            self.joined[z] = self.join(z)
        replace_in_memory(node, self.joined[z])


_FORMULAS: dict[Any, Callable[..., Parts]] = {
    aten.view_as_complex.default: _Splitter.from_pairs,
    aten.polar.default: _Splitter.polar,
    aten._conj.default: _Splitter.conjugate,
    aten.mul.Tensor: _Splitter.product,
    aten.add.Tensor: _Splitter.total,
    aten.sub.Tensor: _Splitter.total,
    aten._to_copy.default: lambda splitter, z, **_: splitter.promoted(z),
    operator.getitem: _Splitter.moved,
    aten.view.default: _Splitter.reshaped,
    aten._unsafe_view.default: _Splitter.reshaped,
}
_FORMULAS.update(
    (getattr(packet, overload), _Splitter.moved)
    for packet in (getattr(aten, name) for name in _MOVEMENTS.split())
    for overload in packet.overloads()
    if getattr(packet, overload) in RULES
)


def _has_own_memory(z: Node) -> bool:
    """Whether it is a new tensor, or the only view of a whole one. The joined parts can stand only for such."""
    if z.target not in _FORMULAS or z.target in (aten.view_as_complex.default, operator.getitem):
        return False
    if z.target is not aten._conj.default and not (z.target in RULES and RULES[z.target].is_view):
        return True
    whole = z.all_input_nodes[0]
    return len(whole.users) == 1 and same(whole.meta["val"].numel(), z.meta["val"].numel()) and _has_own_memory(whole)


def _can_split(node: Node) -> bool:
    operands = node.all_input_nodes
    tensors = _tensors(node, *operands)
    if node.target is aten.view_as_real.default:
        return _has_own_memory(operands[0])
    formula = _FORMULAS.get(node.target)
    if formula is None or not _is_complex(node) or len({tensor.device for tensor in tensors}) > 1:
        return False
    if any(tensor.is_complex() and (tensor.dtype not in _REAL_TYPES or tensor.is_neg()) for tensor in tensors):
        return False
    if any(tensor.is_conj() for tensor in _tensors(*(x for x in operands if x.op == "placeholder"))):
        return False
    if formula is _Splitter.moved:
        moved = _tensors(*leaves(node.args[0]))
        return "dtype" not in node.kwargs and {tensor.dtype for tensor in moved} == {tensors[0].dtype}
    return "alpha" not in node.kwargs and _is_tensor(node.args[0])


def split_complex(graph: Graph) -> None:
    """Takes an inference graph or a joint one. Operators that hand each other complex values all change, or none."""
    made = [node for node in graph.nodes if node.op != "placeholder" and _is_complex(node)]
    work = {*made, *(user for node in made for user in node.users)}
    waiting = [node for node in work if not _can_split(node)]
    while waiting:
        if (node := waiting.pop()) in work:
            work.remove(node)
            waiting += filter(_is_complex, node.all_input_nodes)
            waiting += node.users if _is_complex(node) else ()
    nodes, splitter = [node for node in graph.nodes if node in work], _Splitter()
    for node in nodes:
        splitter.split(node)
    for node in reversed(nodes):
        graph.erase_node(node)
