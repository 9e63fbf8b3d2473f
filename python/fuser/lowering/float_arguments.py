"""Decompositions that keep a changing float argument a run-time value.

AOTAutograd turns such an argument into a 0-dim tensor only where it is an operand of plain arithmetic. Elsewhere it
compiles again for each value, and beside an `alpha` it drops the `alpha`. These rewrite other uses as plain arithmetic.
"""

from collections.abc import Callable
from typing import Any

import torch

from fuser.lowering.rules import aten
from fuser.lowering.value import wide


def _changes(*numbers: Any) -> bool:
    return any(isinstance(number, torch.SymFloat) for number in numbers)


def _sum_with_alpha(op: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def decompose(a: torch.Tensor, b: Any, *, alpha: Any = 1) -> Any:
        if not _changes(alpha) and (not _changes(b) or alpha == 1):
            return NotImplemented
        if not isinstance(b, torch.Tensor):
            return op(a, b * alpha)
        dtype = torch.result_type(a, b)
        return op(a.to(wide(dtype)), b.to(wide(dtype)) * alpha).to(dtype)

    return decompose


def _sum_with_value(op: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def decompose(x: torch.Tensor, a: torch.Tensor, b: torch.Tensor, *, value: Any = 1) -> Any:
        if not _changes(value) or not x.dtype == a.dtype == b.dtype:
            return NotImplemented
        dtype = wide(x.dtype)
        return (x.to(dtype) + op(a.to(dtype), b.to(dtype)) * value).to(x.dtype)

    return decompose


def _clamp(x: torch.Tensor, min: Any = None, max: Any = None) -> Any:
    if not _changes(min, max) or not x.is_floating_point():
        return NotImplemented
    for op, bound in ((torch.maximum, min), (torch.minimum, max)):
        if bound is not None:
            x = op(x, (torch.ones((), dtype=torch.float64, device="cpu") * bound).to(x.dtype))
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.add.Tensor: _sum_with_alpha(torch.add),
    aten.sub.Tensor: _sum_with_alpha(torch.sub),
    aten.addcmul.default: _sum_with_value(torch.mul),
    aten.addcdiv.default: _sum_with_value(torch.div),
    aten.clamp.default: _clamp,
    aten.clamp_min.default: _clamp,
    aten.clamp_max.default: lambda x, max: _clamp(x, None, max),
}
