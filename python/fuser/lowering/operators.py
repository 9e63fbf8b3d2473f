"""Applies a rule to one FX node, and makes what it returns agree with PyTorch's fake tensors."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.utils._sympy.functions import Max

from fuser.lowering.bits import must_stay_a_view
from fuser.lowering.builder import Builder
from fuser.lowering.devices import HOST, Placement
from fuser.lowering.layouts import example_of
from fuser.lowering.library import Passed, leaves
from fuser.lowering.rules import IN_PLACE_RULES, RULES, Result, Rule
from fuser.lowering.scalars import UnsupportedError, plain
from fuser.lowering.updates import updates_in_place
from fuser.lowering.value import Shape, Value

_WITHOUT_STRIDES = ("reshape", "permute", "expand", "slice", "flip")


def shape_of(example: torch.Tensor) -> Shape:
    return tuple(map(plain, example.shape))


def strides_of(example: torch.Tensor) -> Shape:
    strides = tuple(map(plain, example.stride()))
    if all(isinstance(stride, int) for stride in strides):
        return strides
    # PyTorch steps over max(1, size), which the IR cannot write. It matters only to a tensor without elements.
    sizes = {Max(1, size): size for size in shape_of(example) if not isinstance(size, int)}
    return tuple(stride if isinstance(stride, int) else stride.xreplace(sizes) for stride in strides)


def lower_by_rule(builder: Builder, placement: Placement, node: Node, args: Any, kwargs: Any) -> Any:
    """A Value, or a list with one for each result that is used. Raises UnsupportedError to leave it to PyTorch."""
    rule = IN_PLACE_RULES[node.target] if updates_in_place(node, builder.scalars) else RULES.get(node.target)
    if rule is None:
        raise UnsupportedError("fuser has no rule for it")
    if kwargs.get("pin_memory"):
        raise UnsupportedError("it makes pinned memory")
    if must_stay_a_view(node):
        raise UnsupportedError("it shares memory with another output")
    examples = example_of(node)
    operands = leaves([args, list(kwargs.values())])
    tensors = [example for example in leaves(examples) if isinstance(example, torch.Tensor)]
    _require_supported(placement, rule, operands, tensors)

    def build(example: torch.Tensor, *args: Any) -> Any:
        builder.device = placement.device_of(example)
        return rule.build(Result(builder, example, shape_of(example)), *args, **kwargs)

    def settle(value: Value | None, example: torch.Tensor, name: str) -> Value:
        if value is None:
            raise UnsupportedError("its rule lacks one of the results")
        value = _as_view(value) if rule.is_view else _as_new_tensor(value, example, placement)
        usual = builder.scalars.usual
        shape = shape_of(example)
        if value.shape != shape and list(map(usual, value.shape)) != list(map(usual, shape)):
            raise UnsupportedError(f"its rule gives the shape {value.shape}, and PyTorch gives {shape}")
        value.shape, value.example, value.name = shape, example, name
        return value

    if isinstance(examples, torch.Tensor):
        return settle(build(examples, *args), examples, node.name)
    used = {user.args[1] if user.target is operator.getitem else None for user in node.users}
    built = None if rule.per_element else build(tensors[0], *args)
    results: list[Value | None] = []
    for index, example in enumerate(examples or ()):
        if example is None or not (index in used or None in used):
            results.append(None)
        elif built is None:
            own = [argument[index] if isinstance(argument, list | tuple) else argument for argument in args]
            results.append(settle(build(example, *own), example, f"{node.name}_out{index}"))
        else:
            results.append(settle(built[index], example, f"{node.name}_out{index}"))
    return results


def _require_supported(placement: Placement, rule: Rule, operands: list[Any], results: list[torch.Tensor]) -> None:
    values = [operand for operand in operands if isinstance(operand, Value)]
    if not results or any(isinstance(operand, Passed | complex) for operand in operands):
        raise UnsupportedError("it has no tensor result, or an argument that is not real")
    tensors = [*results, *(value.example for value in values if value.example is not None)]
    for tensor in tensors:
        if reason := placement.why_opaque(tensor):
            raise UnsupportedError(reason)
    if placement is not Placement.STAND_IN and not rule.is_view:
        devices = {placement.device_of(tensor) for tensor in tensors if tensor.dim() > 0 or not tensor.is_cpu}
        if HOST in devices:
            raise UnsupportedError("it works on a CPU tensor")
        if len(devices) > 1:
            raise UnsupportedError("it works on several GPUs")


def _as_view(value: Value) -> Value:
    # Even a view that changes nothing is another Python object.
    return value if value.example is None else value.permute(range(value.rank))


def _is_fresh_scatter(value: Value | str) -> bool:
    return isinstance(value, Value) and value.op in ("scatter", "scatter_add") and value.example is None


def _as_new_tensor(value: Value, example: torch.Tensor, placement: Placement) -> Value:
    builder = value.builder
    if 0 in (shape := shape_of(example)):
        value = builder.full(shape, 0, example.dtype)
    value = value.to(example.dtype)
    # A stand-in does not say where a 0-dim result belongs, so it stays with its operands.
    if placement is not Placement.STAND_IN or value.rank > 0:
        value = value.moved(placement.device_of(example))
    if value.op == "reshape" and _is_fresh_scatter(value.operands[0]) and example.is_contiguous():
        return value  # a copy could not fuse with it
    if value.example is not None or value.op in _WITHOUT_STRIDES:
        value = builder.pointwise("copy", [value])
    builder.set_strides(value, strides_of(example))
    return value
