"""Writes a graph in the IR's text format."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from fuser import _core
from fuser.lowering.devices import HOST, device_text
from fuser.lowering.scalars import Scalar, Scalars, Size, UnsupportedError, plain
from fuser.lowering.value import Operand, Value
from fuser.tensors import DTYPE_NAMES

_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()} | {"opaque": torch.complex64}
_RESERVED = ("true", "false", "inf", "nan")
_KEPT = ("input", "store", "extern")


@dataclass(frozen=True)
class Settings:
    deterministic: bool = False  # as torch.use_deterministic_algorithms
    fallback_random: bool = False  # PyTorch draws all random numbers


class Builder:
    """Each value goes into a draft graph at once, which verifies it and infers its type.

    `finish` writes the real graph. Until then a value may get another name or other strides, or be left unused.
    """

    def __init__(self, scalars: Scalars, settings: Settings) -> None:
        self.scalars = scalars
        self.settings = settings
        self.library: dict[Value, Callable[..., Any]] = {}  # what runs each `extern`
        self.input_sources: list[int] = []
        # Of the FX node being lowered:
        self.name = ""
        self.location = _core.Location()
        self.device = HOST
        self._values: list[Value] = []
        self._draft = _core.Graph()
        self._drafted_dims = 0
        self._drafted_nodes = 0
        self._seeds: dict[int, Value] = {}
        self._keys = 0

    def add(self, op: str, operands: Sequence[Operand], result_shape: Sequence[Size], /, **attributes: Any) -> Value:
        """Any operation. Attributes that are None are left out."""
        computes = op not in ("reshape", "permute", "expand", "slice", "to", "store", "extern", "result")
        value = Value(
            builder=self,
            number=len(self._values),
            op=op,
            operands=[self._operand(operand, computes) for operand in operands],
            attributes={key: self._attribute(key, given) for key, given in attributes.items() if given is not None},
            shape=tuple(size if type(size) is int else plain(size) for size in result_shape),
            name=f"{self.name}_{op}",
            location=self.location,
        )
        self._verify(value)
        self._values.append(value)
        return value

    def input(self, source: int, dtype: torch.dtype | None, shape: Sequence[Size], device: int) -> Value:
        value = self.add("input", [], shape, type=self.type_text(dtype, shape), device=device)
        self.input_sources.append(source)
        return value

    def pointwise(self, op: str, operands: Sequence[Operand]) -> Value:
        shape: list[Size] = []
        for operand in operands:
            if isinstance(operand, Value):
                shape[:0] = [1] * (operand.rank - len(shape))
                for back in range(1, operand.rank + 1):
                    # A symbolic size broadcasts too if it is 1. Dynamo guards that.
                    if operand.shape[-back] != 1 and self.scalars.usual(shape[-back]) == 1:
                        shape[-back] = operand.shape[-back]
        return self.add(op, operands, shape)

    def full(self, shape: Sequence[Size], fill: Scalar, dtype: torch.dtype) -> Value:
        return self.add("full", [], shape, type=self.type_text(dtype, shape), device=self.device, value=fill)

    def arange(self, size: Size) -> Value:
        return self.add("arange", [], [size], type=self.type_text(torch.int64, [size]), device=self.device)

    def fresh_key(self, device: torch.device) -> Value:
        """For a Philox stream. All keys on a device come from one draw of PyTorch's generator in each call."""
        if self.device not in self._seeds:
            result = self.type_text(torch.int64, ())
            call = {"target": '"aten.randint.default"', "arguments": f'"2**62, (), device={device!r}"'}
            seed = self.add("extern", [], (), result=result, device=self.device, **call)
            seed.name = "seed"
            self.library[seed] = lambda _: torch.randint(2**62, (), device=device)
            self._seeds[self.device] = seed
        self._keys += 1
        return self._seeds[self.device] + self._keys

    def type_text(self, dtype: torch.dtype | None, shape: Sequence[Size]) -> str:
        """Without a dtype, the opaque type."""
        return self._attribute("dtype", dtype or "opaque") + self._attribute("shape", shape)

    def set_strides(self, value: Value, strides: Sequence[Size]) -> None:
        if value.rank > 1 or (value.rank == 1 and strides[0] != 1):
            value.attributes["strides"] = self._attribute("strides", strides)
            if 0 in strides and 0 not in value.shape and value.op not in ("input", "extern", "result"):
                self._verify(value)

    def _operand(self, operand: Operand, computes: bool) -> Value | str:
        if isinstance(operand, Value):
            # Only a 0-dim value can reach a kernel from the host by itself.
            return operand.moved(self.device) if computes and operand.device == HOST and operand.rank else operand
        if isinstance(operand, sympy.Expr) and operand.free_symbols and not operand.is_integer:
            return self.input(self.scalars.tensor_source(operand), torch.float64, (), HOST)
        return self._number(operand)

    def _number(self, number: Any) -> str:
        if isinstance(number, sympy.Basic):
            number = plain(number)
        if isinstance(number, bool):
            return "true" if number else "false"
        if isinstance(number, int | float):
            return repr(number)
        return self.scalars.text(number)

    def _attribute(self, key: str, given: Any) -> str:
        if key == "device":
            return device_text(given)
        if isinstance(given, str):
            return given
        if isinstance(given, torch.dtype):
            if given not in DTYPE_NAMES:
                raise UnsupportedError(f"the IR has no {given}")
            return DTYPE_NAMES[given]
        if isinstance(given, list | tuple | range):
            return f"[{', '.join(map(self._number, given))}]"
        return self._number(given)

    def _verify(self, value: Value) -> None:
        if len(self.scalars.dims) > self._drafted_dims:
            self._declare_dims(self._draft, self._drafted_dims)
            self._drafted_dims = len(self.scalars.dims)
        self._drafted_nodes += 1
        value.number = self._drafted_nodes
        node = _add_line(self._draft, value, lambda named: f"v{named.number}")
        dtype, value.device, sizes = self._draft.type_of(node)
        value.dtype = _DTYPES[dtype]
        if sizes != value.shape and sizes != tuple(map(self.scalars.usual, value.shape)):
            raise UnsupportedError(f"the IR's {value.op} gives the shape {sizes}, not {value.shape}")

    def _declare_dims(self, graph: _core.Graph, first: int) -> None:
        for name, dim in list(self.scalars.dims.items())[first:]:
            graph.add_line(f"dim {name} = {dim.value}", _core.Location())

    def finish(self, outputs: Sequence[Value]) -> _core.Graph:
        """The graph of the values that are used. Each one's `name` is from now on its name in the graph."""
        used = set(outputs)
        for value in reversed(self._values):
            if value.op in _KEPT or value in used:
                used.add(value)
                used.update(operand for operand in value.operands if isinstance(operand, Value))
        values = [value for value in self._values if value in used]
        # The results of FX nodes have the first choice of names.
        _make_names_unique(sorted(values, key=lambda value: value.example is None), [*_RESERVED, *self.scalars.dims])
        graph = _core.Graph()
        self._declare_dims(graph, 0)
        for value in values:
            _add_line(graph, value, lambda named: named.name)
        graph.add_line(f"output({', '.join(value.name for value in outputs)})", _core.Location())
        return graph


def _add_line(graph: _core.Graph, value: Value, name_of: Callable[[Value], str]) -> int:
    arguments = [operand if isinstance(operand, str) else name_of(operand) for operand in value.operands]
    arguments += [f"{key}={text}" for key, text in value.attributes.items()]
    try:
        return graph.add_line(f"{name_of(value)} = {value.op}({', '.join(arguments)})", value.location)
    except _core.InputError as error:
        cause = re.sub(r"^.*?:\d+:\d+: ", "", str(error).partition("\n")[0])
        raise UnsupportedError(f"the IR refuses it: {cause}") from error


def _make_names_unique(values: Iterable[Value], reserved: Iterable[str]) -> None:
    taken = set(reserved)
    repeats: Counter[str] = Counter()
    for value in values:
        stem = value.name = re.sub(r"\W|^(?=\d)", "_", value.name, flags=re.ASCII)
        while value.name in taken:
            repeats[stem] += 1
            value.name = f"{stem}_{repeats[stem]}"
        taken.add(value.name)
