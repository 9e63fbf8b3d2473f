"""The table of rules. A rule builds one ATen operator out of IR operations.

It gets the operator's arguments, with Values for tensors and sympy expressions for symbolic numbers. The translator
then casts what it returns to the operator's result type and gives it eager's strides. A rule that raises
UnsupportedError leaves its node to PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch._ops import OpOverloadPacket

from fuser.lowering.builder import Builder
from fuser.lowering.value import Shape, Value, wide

aten, prims = torch.ops.aten, torch.ops.prims

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Result:
    """What PyTorch says about an operator's result, or about the first of several."""

    builder: Builder
    example: torch.Tensor
    shape: Shape

    @property
    def dtype(self) -> torch.dtype:
        return self.example.dtype


@dataclass(frozen=True)
class Rule:
    build: Callable[..., Any]  # takes a Result, then the operator's arguments
    is_view: bool = False
    per_element: bool = False  # it is applied to each position of its lists by itself


RULES: dict[Any, Rule] = {}
IN_PLACE_RULES: dict[Any, Rule] = {}  # see updates.py


def register(targets: tuple[Any, ...], entry: Rule) -> None:
    """A packet stands for each of its functional overloads."""
    for target in targets:
        if isinstance(target, OpOverloadPacket):
            overloads = (getattr(target, name) for name in target.overloads())
            RULES.update((overload, entry) for overload in overloads if not overload._schema.is_mutable)
        else:
            RULES[target] = entry


def _decorator(targets: tuple[Any, ...], make: Callable[[Any], Rule]) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        register(targets, make(function))
        return function

    return decorate


def rule(*targets: Any) -> Callable[[_Function], _Function]:
    """Registers a function of the operator's arguments."""
    return _decorator(targets, lambda function: Rule(lambda _, /, *args, **kwargs: function(*args, **kwargs)))


def rule_with_result(*targets: Any) -> Callable[[_Function], _Function]:
    """Registers a function of a Result and the operator's arguments."""
    return _decorator(targets, Rule)


def view_rule(*targets: Any) -> Callable[[_Function], _Function]:
    """As `rule_with_result`, for operators whose results lie in their operand's memory."""
    return _decorator(targets, lambda function: Rule(function, is_view=True))


def formula(*targets: Any) -> Callable[[_Function], _Function]:
    """As `rule`, but each tensor comes in the type that the result is computed in, so it is rounded only once."""

    def make(function: Callable[..., Any]) -> Rule:
        def build(result: Result, /, *args: Any, **kwargs: Any) -> Any:
            def convert(argument: Any) -> Any:
                return argument.to(wide(result.dtype)) if isinstance(argument, Value) else argument

            return function(*map(convert, args), **{key: convert(argument) for key, argument in kwargs.items()})

        return Rule(build)

    return _decorator(targets, make)
