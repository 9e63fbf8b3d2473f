"""Takes the bias out of a convolution and of its gradient. PyTorch would run a kernel of its own for each."""

from collections.abc import Sequence
from typing import Any

import torch

from fuser.lowering.rules import aten


def _convolution(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *settings: Any) -> Any:
    if bias is None or bias.dtype != x.dtype:
        return NotImplemented
    return aten.convolution(x, weight, None, *settings) + bias.view([bias.size(0), *[1] * (x.dim() - 2)])


def _convolution_backward(grad: torch.Tensor, *arguments: Any) -> Any:
    wanted: Sequence[bool] = arguments[-1]
    if not wanted[2]:
        return NotImplemented
    others = aten.convolution_backward(grad, *arguments[:-1], [*wanted[:2], False])
    return others[0], others[1], grad.sum([0, *range(2, grad.dim())])


DECOMPOSITIONS: dict[Any, Any] = {
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
}
