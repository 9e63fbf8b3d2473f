"""FX nodes that PyTorch runs, as `extern` nodes."""

import json
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_map_only

from fuser import _core
from fuser.lowering.scalars import Scalars
from fuser.lowering.value import Value

# A library does these and the collectives best, so they are no gap of ours.
_EXPECTED = re.compile(
    r"aten\.(_?(add|b|baddb|addb|int_|scaled_|grouped_)?mm|(add)?mv|_?convolution(_backward)?|_\w*attention\w*)\."
    r"|_c10d_functional\w*\."
)


@dataclass(frozen=True)
class Fallback:
    operator: str
    reason: str
    location: _core.Location


@dataclass(frozen=True)
class Passed:
    """An argument of the graph, or a constant, that is neither a tensor nor a number."""

    source: int


def operator_name(node: torch.fx.Node) -> str:
    target = node.target
    return (
        str(target) if isinstance(target, str | torch._ops.OperatorBase) else getattr(target, "__name__", str(target))
    )


def is_expected(name: str) -> bool:
    return _EXPECTED.match(name) is not None


def _quickest_entry(target: Any) -> Any:
    """PyTorch's generated bindings take a third of the time that an overload takes to parse its arguments."""
    if not isinstance(target, torch._ops.OpOverload) or target._overloadname not in ("default", "dtype"):
        return target
    is_library = target.namespace == "aten" and is_expected(str(target))
    return getattr(torch._C._VariableFunctions, target._opname, target) if is_library else target


def operators_in(graph: torch.fx.Graph) -> list[str]:
    """What a Program lists when the whole graph runs in PyTorch."""
    calls = (node for node in graph.nodes if node.op.startswith("call_") and node.target is not operator.getitem)
    return [name for name in map(operator_name, calls) if not is_expected(name)]


def storage_of(example: Any) -> int | None:
    """Equal for fake tensors that share memory."""
    if isinstance(example, torch.Tensor) and example.layout == torch.strided:
        return int(example.untyped_storage()._cdata)
    return None


class LibraryCall:
    """A call as Python code over the extras `e` and the operands `t0`, `t1`, ..."""

    def __init__(self, target: Any, args: Any, kwargs: dict[str, Any], scalars: Scalars) -> None:
        self.operands: list[Value] = []
        self._scalars = scalars
        self._names: dict[str, Any] = {"target": _quickest_entry(target)}
        self._arguments = ", ".join([*map(self._code, args), *(f"{key}={self._code(kwargs[key])}" for key in kwargs)])

    def _code(self, argument: Any) -> str:
        if isinstance(argument, Value):
            self.operands.append(argument)
            return f"t{len(self.operands) - 1}"
        if isinstance(argument, Passed | sympy.Basic):
            source = argument.source if isinstance(argument, Passed) else self._scalars.source(argument)
            return f"e[{self._scalars.extra_position(source)}]"
        if isinstance(argument, list):
            return f"[{', '.join(map(self._code, argument))}]"
        if isinstance(argument, tuple):
            return f"({''.join(self._code(item) + ', ' for item in argument)})"
        if isinstance(argument, dict):
            return f"{{{', '.join(f'{self._code(key)}: {self._code(item)}' for key, item in argument.items())}}}"
        if argument is None or type(argument) in (bool, int, str):
            return repr(argument)
        self._names[name := f"c{len(self._names)}"] = argument
        return name

    def arguments_text(self) -> str:
        """For a person who reads the IR."""
        shown = re.sub(r"\bc\d+\b", lambda name: repr(self._names.get(name[0], name[0]))[:40], self._arguments)
        return quoted(shown)

    def function(self, flatten: bool, copy: bool) -> Callable[..., Any]:
        """With `flatten`, nested results come as one list. With `copy`, they get memory of their own."""
        code = f"target({self._arguments})"
        if copy:
            code = f"copies({code})"
        if flatten:
            code = f"leaves({code})"
        parameters = "".join(f", t{position}" for position in range(len(self.operands)))
        names = {**self._names, "copies": _copies, "leaves": leaves}
        return eval(f"lambda e{parameters}: {code}", names)  # type: ignore[no-any-return]


def quoted(text: str) -> str:
    return json.dumps(text.encode("ascii", "replace").decode())


def leaves(tree: Any) -> list[Any]:
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, list | tuple) else [tree]


def _copies(results: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.clone, results)
