"""Evaluates a tensor of Dynamo's graph that depends on no input."""

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from fuser.rewrites.traced import example_of, is_plain, is_static

_MOST_ELEMENTS = 1 << 28


class _NotConstantError(Exception):
    pass


class _PureOperators(TorchDispatchMode):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_random = torch.Tag.nondeterministic_seeded in op.tags or "empty" in op.name()
        if op.namespace != "aten" or is_random or op._schema.is_mutable:
            raise _NotConstantError
        return op(*args, **kwargs or {})


def _steps(node: Node) -> list[Node]:
    """The node and all that it depends on, in order."""
    found, waiting = {node}, [node]
    while waiting:
        step = waiting.pop()
        if step.op not in ("call_function", "call_method") or not is_plain(step) or not is_static(step):
            raise _NotConstantError
        if example_of(step).is_meta or example_of(step).numel() > _MOST_ELEMENTS:
            raise _NotConstantError
        waiting += [operand for operand in step.all_input_nodes if operand not in found]
        found.update(step.all_input_nodes)
    return sorted(found)


def _result(step: Node, values: dict[Node, torch.Tensor]) -> torch.Tensor:
    args: Any = map_arg(step.args, values.__getitem__)
    kwargs: Any = map_arg(step.kwargs, values.__getitem__)
    target = getattr(torch.Tensor, step.target) if isinstance(step.target, str) else step.target
    result: torch.Tensor = target(*args, **kwargs)
    # The graph may have turned autocast on or off before this step.
    if result.dtype != example_of(step).dtype:
        raise _NotConstantError
    return result


def constant_value(node: Node) -> torch.Tensor | None:
    values: dict[Node, torch.Tensor] = {}
    try:
        steps = _steps(node)
        with _disable_current_modes(), _PureOperators():
            for step in steps:
                values[step] = _result(step, values)
    except _NotConstantError:
        return None
    return values[node]
