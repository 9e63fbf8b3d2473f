"""Walks an FX graph, and gives each node to its rule or to PyTorch."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from fuser import _core
from fuser.lowering.builder import Builder, Settings
from fuser.lowering.devices import Placement
from fuser.lowering.layouts import channels_last, example_of, is_planar, runs_channels_last
from fuser.lowering.library import Fallback, LibraryCall, Passed, is_expected, leaves, operator_name, quoted, storage_of
from fuser.lowering.locations import location_of
from fuser.lowering.operators import lower_by_rule, shape_of, strides_of
from fuser.lowering.rules import aten
from fuser.lowering.scalars import SYMBOLIC, Scalars, UnsupportedError, plain
from fuser.lowering.updates import drop_whole_slices
from fuser.lowering.value import Value

_NUMBERS = (bool, int, float, *SYMBOLIC)
_BY_ADDRESS = (aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default)


@dataclass(frozen=True)
class Translation:
    """A graph, and how to call it: see python/core/function.h."""

    graph: _core.Graph
    inputs: list[int]
    dims: list[int]
    outputs: list[int]
    prologue: Callable[..., tuple[Any, ...]] | None
    library: dict[str, Callable[..., Any]]
    fallbacks: list[Fallback]
    has_stores: bool
    opaque_inputs: dict[int, torch.Tensor]  # an example of each, by its position among the inputs


def translate(
    module: torch.fx.GraphModule,
    placement: Placement,
    settings: Settings,
    names: Mapping[int, str],
    returned: Mapping[int, int],
) -> Translation:
    """Raises UnsupportedError if the graph as a whole cannot be expressed.

    `names` renames arguments. `returned` has the argument for each output that is known to be one.
    """
    drop_whole_slices(module.graph)
    return _Translator(module, placement, settings).run(names, returned)


class _Translator:
    def __init__(self, module: torch.fx.GraphModule, placement: Placement, settings: Settings) -> None:
        self.module = module
        self.placement = placement
        self.placeholders = module.graph.find_nodes(op="placeholder")
        self.is_backward = any(node.name.startswith("tangents") for node in self.placeholders)
        self.builder = Builder(Scalars([node.meta.get("val") for node in self.placeholders]), settings)
        self.known: dict[Node, Any] = {}
        self.arguments: dict[Value, int] = {}
        self.fallbacks: list[Fallback] = []
        self.stored: set[Value] = set()
        self.opaque_inputs: dict[int, torch.Tensor] = {}
        # Views that PyTorch makes for us. The runtime may copy one to align it, and then it no longer is a view.
        # It never copies an opaque tensor.
        self.loose_views: set[Value] = set()
        stores = module.graph.find_nodes(op="call_function", target=aten.copy_.default)
        self.mutated_memory = {storage_of(node.args[0].meta.get("val")) for node in stores}

    def run(self, names: Mapping[int, str], returned: Mapping[int, int]) -> Translation:
        for position, node in enumerate(self.placeholders):
            self.known[node] = self.argument(position, names.get(position, node.name), example_of(node))
        for node in self.module.graph.nodes:
            self.builder.name, self.builder.location = node.name, location_of(node)
            if node.op == "get_attr":
                self.known[node] = self.constant(operator.attrgetter(node.target)(self.module))
            elif node.op == "call_function":
                self.known[node] = self.call(node)
            elif node.op not in ("placeholder", "output"):
                raise UnsupportedError(f"it has a {node.op} node")
        results, outputs = self.outputs(returned)
        scalars = self.builder.scalars
        return Translation(
            graph=self.builder.finish(results),
            inputs=self.builder.input_sources,
            dims=[dim.source for dim in scalars.dims.values()],
            outputs=outputs,
            prologue=scalars.prologue(),
            library={value.name: function for value, function in self.builder.library.items()},
            fallbacks=self.fallbacks,
            has_stores=bool(self.stored),
            opaque_inputs=self.opaque_inputs,
        )

    def argument(self, position: int, name: str, example: Any) -> Any:
        if not isinstance(example, torch.Tensor):
            return plain(example) if isinstance(example, _NUMBERS) else Passed(position)
        node = self.placeholders[position]
        self.builder.name = name
        is_users = not self.is_backward or node.name.startswith("primals")
        value = self.input(position, example, is_users)
        is_read = not all(user.op == "output" or self.views_argument(user) for user in node.users)
        if value.is_opaque and is_read and self.mutated_memory:
            raise UnsupportedError(f"it writes to an input that {name} might overlap, and only PyTorch can read that")
        self.arguments[value] = position
        return value

    def views_argument(self, node: Node) -> bool:
        """Whether it views a complex argument as a real tensor that kernels can read."""
        is_view = node.target is aten.view_as_real.default and node.all_input_nodes[0].op == "placeholder"
        return is_view and not self.placement.why_opaque(node.meta["val"])

    def input(self, source: int, example: torch.Tensor, is_users: bool = True) -> Value:
        device = self.placement.device_of(example, is_input=is_users)
        value = self.builder.input(source, *self.type_of(example), device)
        if value.is_opaque:
            self.opaque_inputs[len(self.builder.input_sources) - 1] = example
        return self.describe(value, example, self.builder.name)

    def type_of(self, example: torch.Tensor) -> tuple[torch.dtype | None, tuple[Any, ...]]:
        return (None, ()) if self.placement.why_opaque(example) else (example.dtype, shape_of(example))

    def describe(self, value: Value, example: torch.Tensor, name: str) -> Value:
        value.example, value.name = example, name
        if not value.is_opaque:
            self.builder.set_strides(value, strides_of(example))
        return value

    def constant(self, constant: Any) -> Any:
        if not isinstance(constant, torch.Tensor):
            return Passed(self.builder.scalars.source(constant))
        if constant.dim() > 0 or constant.is_meta or self.placement.why_opaque(constant):
            return self.input(self.builder.scalars.source(constant), constant)
        self.builder.device = self.placement.device_of(constant, is_input=True)
        with _disable_current_modes():
            return self.describe(self.builder.full((), constant.item(), constant.dtype), constant, self.builder.name)

    def call(self, node: Node) -> Any:
        example = node.meta.get("val")
        args: Any = map_arg(node.args, self.read)
        kwargs = map_arg(node.kwargs, self.read)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if node.target is aten.copy_.default:
            return self.store(*args[:2])
        if self.views_argument(node):
            self.builder.name = f"{args[0].name}_pairs"
            return self.input(self.builder.scalars.pairs_source(self.arguments[args[0]]), example_of(node))
        if node.target is aten._assert_tensor_metadata.default:
            return None
        if isinstance(example, SYMBOLIC) or (isinstance(example, _NUMBERS) and _is_arithmetic(node.target)):
            return self.number(example)
        if _mutates(node.target):
            raise UnsupportedError(f"{operator_name(node)} changes its operand")
        if runs_channels_last(node):
            return self.convolution(node, args, kwargs)
        try:
            return lower_by_rule(self.builder, self.placement, node, args, kwargs)
        except UnsupportedError as error:
            if not is_expected(name := operator_name(node)):
                self.fallbacks.append(Fallback(name, str(error), self.builder.location))
            return self.extern(node, args, kwargs, example_of(node))

    def read(self, node: Node) -> Any:
        found = self.known[node]
        if isinstance(found, Value) and found.base in self.stored:
            raise UnsupportedError(f"{node.name} is read after it is overwritten")
        return found

    def number(self, example: Any) -> Any:
        number = plain(example)
        if isinstance(number, sympy.Basic):
            self.builder.scalars.require_known(number)
        return number

    def store(self, target: Value, value: Value) -> Value:
        if target not in self.arguments:
            raise UnsupportedError("it writes to a tensor that is not an input")
        self.builder.device = target.device
        value = value.to(target.dtype).moved(target.device).expand(target.shape)
        self.builder.add("store", [target, value], target.shape).name = f"store_{target.name}"
        self.stored.add(target)
        return target

    def convolution(self, node: Node, args: Any, kwargs: Any) -> Any:
        """Runs it channels-last, with a copy of each operand and result that lies otherwise."""

        def copy(value: Value, example: torch.Tensor) -> Value:
            self.builder.device = value.device
            return self.describe(self.builder.pointwise("copy", [value]), example, f"{value.name}_relaid")

        def operand(item: Any) -> Any:
            is_image = isinstance(item, Value) and is_planar(item.example)
            return copy(item, channels_last(item.example)) if is_image else item

        wanted = example_of(node)
        found = self.extern(node, list(map(operand, args)), kwargs, channels_last(wanted))
        pairs = zip(leaves(found), leaves(wanted), strict=True)
        results = [copy(value, example) if is_planar(example) else value for value, example in pairs]
        return results if isinstance(found, list) else results[0]

    def extern(self, node: Node, args: Any, kwargs: Any, example: Any) -> Any:
        if "val" not in node.meta and node.users:
            raise UnsupportedError(f"the result of {operator_name(node)} is not known")
        call = LibraryCall(node.target, args, kwargs, self.builder.scalars)
        if node.target in _BY_ADDRESS:
            self.require_eager_memory(call.operands[0].base)
        read_memory = {storage_of(operand.example) for operand in call.operands} - {None}
        shared_memory = read_memory.intersection(map(storage_of, leaves(example)))
        reads_opaque = all(operand.is_opaque and operand not in self.loose_views for operand in call.operands)
        attributes = {"target": quoted(operator_name(node)), "arguments": call.arguments_text()}

        def produce(op: str, operands: list[Value], key: str, example: torch.Tensor, name: str, **more: Any) -> Value:
            dtype, shape = self.type_of(example)
            more |= {key: self.builder.type_text(dtype, shape), "device": self.placement.device_of(example)}
            value = self.describe(self.builder.add(op, operands, shape, **more), example, name)
            if storage_of(example) in shared_memory and not (value.is_opaque and reads_opaque):
                self.loose_views.add(value)
            return value

        def results(tree: Any) -> Any:
            if isinstance(tree, list | tuple):
                return [results(item) for item in tree]
            index = next(indices)
            if not isinstance(tree, torch.Tensor):
                return self.number(tree)
            return produce("result", [extern], "type", tree, f"{node.name}_out{index}", index=index)

        if isinstance(example, torch.Tensor):
            extern = found = produce("extern", call.operands, "result", example, node.name, **attributes)
        else:
            extern = self.builder.add("extern", call.operands, (), **attributes)
            extern.name = node.name
            indices = iter(range(len(leaves(example))))
            found = results(example)
        nested = isinstance(example, list | tuple) and any(isinstance(item, list | tuple) for item in example)
        self.builder.library[extern] = call.function(flatten=nested, copy=bool(shared_memory & self.mutated_memory))
        return found

    def require_eager_memory(self, base: Value) -> None:
        """Reading by address is right only if the memory around a tensor is as it would be in eager."""
        if base.op == "input" or base.is_opaque:
            return
        example = base.example
        if example is None or base in self.loose_views or not _fills_its_memory(example):
            raise UnsupportedError("as_strided reads around a view that PyTorch made")

    def outputs(self, returned: Mapping[int, int]) -> tuple[list[Value], list[int]]:
        """The IR's outputs, and the source of each of the FX graph's."""
        found = map_arg(self.module.graph.output_node().args[0], self.known.__getitem__)
        results: dict[Value, int] = {}
        sources = []
        for position, item in enumerate(found):  # type: ignore[arg-type]
            if position in returned:
                sources.append(returned[position])
            elif isinstance(item, Value):
                sources.append(
                    self.arguments[item] if item in self.arguments else ~results.setdefault(item, len(results))
                )
            elif isinstance(item, list | tuple):
                raise UnsupportedError("an output is a list")
            else:
                sources.append(item.source if isinstance(item, Passed) else self.builder.scalars.source(item))
        sharers = Counter(storage_of(value.example) for value in (*self.arguments, *results))
        for value in results:
            if value.base in self.loose_views and sharers[storage_of(value.example)] > 1:
                raise UnsupportedError(f"the output {value.name} must share memory through a view that the IR lacks")
        return list(results), sources


def _is_arithmetic(target: Any) -> bool:
    return not isinstance(target, torch._ops.OperatorBase) or str(target).startswith("aten.sym_")


def _mutates(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def _fills_its_memory(example: torch.Tensor) -> bool:
    return plain(example.untyped_storage().nbytes()) == plain(example.numel() * example.element_size())  # type: ignore[no-any-return]
