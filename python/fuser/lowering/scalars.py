"""Symbolic numbers: as text over the IR's dims, and as Python that a call evaluates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy.functions import FloorDiv, Max, Mod, PowByNatural, PythonMod
from torch.utils._sympy.printers import PythonPrinter

Size: TypeAlias = int | sympy.Expr
Scalar: TypeAlias = bool | int | float | sympy.Expr
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class UnsupportedError(Exception):
    """The IR cannot express something. The message says what."""


def plain(number: Any) -> Any:
    """A SymInt, SymFloat or SymBool as a Python number if it is constant, and otherwise as a sympy expression."""
    expression = number.node.expr if isinstance(number, SYMBOLIC) else number
    if not isinstance(expression, sympy.Basic) or expression.free_symbols:
        return expression
    if not isinstance(expression, sympy.Expr):
        return bool(expression)
    return int(expression) if expression.is_Integer else float(expression)


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else plain(Max(size, 0))


def floor_divide(size: Size, divisor: Size) -> Size:
    """Sympy's own `//` gives a form that the IR has no syntax for."""
    both = isinstance(size, int) and isinstance(divisor, int)
    return size // divisor if both else plain(FloorDiv(sympy.sympify(size), sympy.sympify(divisor)))


def ceil_divide(size: Size, divisor: Size) -> Size:
    return floor_divide(size + divisor - 1, divisor)


class Selected(sympy.Function):  # type: ignore[misc]
    """The position that an index names in an axis of some size. A call with one out of range raises IndexError."""

    is_integer = is_nonnegative = True

    @classmethod
    def eval(cls, index: sympy.Expr, size: sympy.Expr) -> sympy.Expr | None:
        return sympy.Integer(range(size)[index]) if index.is_Integer and size.is_Integer else None

    def _torch_sympystr(self, printer: PythonPrinter) -> str:
        return "range({1})[{0}]".format(*map(printer.doprint, self.args))


@dataclass(frozen=True)
class Dim:
    value: int  # the usual one
    source: int


class Scalars:
    """The graph's dims, and the extras: what a call needs besides its arguments.

    Arguments and extras are numbered together, in that order, as "sources".
    """

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.dims: dict[str, Dim] = {}
        self._argument_count = len(arguments)
        self._extras: dict[str, int] = {}  # Python code, over the arguments `a`
        self._constants: dict[str, Any] = {}
        self._dim_names: dict[sympy.Basic, str] = {}
        self._known: dict[sympy.Basic, tuple[str, Any]] = {}  # the code and the usual value
        self._passed: dict[sympy.Basic, int] = {}
        for position, argument in enumerate(arguments):
            if isinstance(argument, SYMBOLIC):
                self._learn(argument, f"a[{position}]")
                self._passed.setdefault(argument.node.expr, position)
        for position, argument in enumerate(arguments):
            if isinstance(argument, torch.Tensor) and argument.layout == torch.strided:
                for dim, (size, stride) in enumerate(zip(argument.shape, argument.stride(), strict=True)):
                    self._learn(size, f"a[{position}].size({dim})")
                    self._learn(stride, f"a[{position}].stride({dim})")

    def _learn(self, number: Any, code: str) -> None:
        if isinstance(number, SYMBOLIC) and number.node.expr.free_symbols and number.node.hint is not None:
            self._known.setdefault(number.node.expr, (code, number.node.hint))

    def text(self, size: Size) -> str:
        """An integer in the IR's syntax. What that has no operator for becomes a dim of its own."""
        size = plain(size)
        if isinstance(size, int):
            return str(size)
        if not isinstance(size, sympy.Expr) or not size.is_integer:
            raise UnsupportedError(f"{size} is needed as a constant")
        if size.free_symbols <= self._known.keys() and all(part.is_integer for part in size.args):
            if isinstance(size, sympy.Add):
                return f"({' + '.join(map(self.text, size.args))})"
            if isinstance(size, sympy.Mul):
                return f"({' * '.join(map(self.text, size.args))})"
            if isinstance(size, sympy.Pow | PowByNatural) and size.args[1].is_Integer:
                return f"({' * '.join([self.text(size.args[0])] * int(size.args[1]))})"
            if isinstance(size, FloorDiv):
                return "({} // {})".format(*map(self.text, size.args))
            if isinstance(size, Mod | PythonMod):
                return "({0} - {0} // {1} * {1})".format(*map(self.text, size.args))
        if size not in self._dim_names:
            name = str(size) if size.is_Symbol else f"derived{len(self.dims)}"
            self.dims[name] = Dim(self.usual(size), self.source(size))
            self._dim_names[size] = name
        return self._dim_names[size]

    def usual(self, size: Size) -> int:
        """The value in the call that was traced."""
        return size if isinstance(size, int) else int(self._replaced(size, lambda _, hint: sympy.sympify(hint)))

    def require_known(self, expression: sympy.Basic) -> None:
        """Raises UnsupportedError unless a call's arguments determine an expression."""
        if expression.is_Symbol and expression not in self._known:
            raise UnsupportedError(f"the number {expression} depends on data")
        if expression not in self._known:
            for part in expression.args:
                self.require_known(part)

    def _replaced(self, expression: sympy.Basic, by: Callable[[str, Any], sympy.Basic]) -> sympy.Basic:
        self.require_known(expression)
        parts = (part for part in sympy.preorder_traversal(expression) if part in self._known)
        return expression.xreplace({part: by(*self._known[part]) for part in parts})

    def _code(self, expression: sympy.Basic) -> str:
        named = self._replaced(expression, lambda code, hint: sympy.Symbol(code, integer=isinstance(hint, int) or None))
        return str(PythonPrinter().doprint(named))

    def _extra(self, code: str) -> int:
        return self._argument_count + self._extras.setdefault(code, len(self._extras))

    def source(self, thing: Any) -> int:
        """Where a call finds the value of an expression, or else any constant object."""
        if isinstance(thing, sympy.Basic):
            return self._passed[thing] if thing in self._passed else self._extra(self._code(thing))
        name = f"constant{id(thing)}"
        self._constants[name] = thing
        return self._extra(name)

    def tensor_source(self, expression: sympy.Expr) -> int:
        """Where a call finds a float as a tensor on the host."""
        return self._extra(f"torch.scalar_tensor({self._code(expression)}, dtype=torch.float64, device='cpu')")

    def pairs_source(self, argument: int) -> int:
        """Where a call finds a complex argument as a real tensor. Nothing guards a gradient's conjugate bit."""
        return self._extra(f"torch.view_as_real(a[{argument}].resolve_conj())")

    def extra_position(self, source: int) -> int:
        """A source's position among the extras, to which an argument is first added."""
        return (self._extra(f"a[{source}]") if source < self._argument_count else source) - self._argument_count

    def prologue(self) -> Callable[[Sequence[Any]], tuple[Any, ...]] | None:
        """The function from the arguments to the extras."""
        if not self._extras:
            return None
        code = f"lambda a: ({', '.join(self._extras)},)"
        return eval(code, {"math": math, "torch": torch, **self._constants})  # type: ignore[no-any-return]
