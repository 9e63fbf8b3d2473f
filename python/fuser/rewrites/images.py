"""Convolutions that are matrix products, interpolation, and circular pads."""

from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._prims_common import suggest_memory_format
from torch.fx import Graph

from fuser.lowering.nodes import calls
from fuser.rewrites.traced import add_call, example_of, is_plain, is_static, named_arguments, replace

_CONVOLUTION = {"input": None, "weight": None, "bias": None, "stride": 1, "padding": 0, "dilation": 1, "groups": 1}
_INTERPOLATION = {"input": None, "size": None, "scale_factor": None, "mode": "nearest"}
_PAD = {"input": None, "pad": None, "mode": "constant"}
_EXACT_FACTORS = (1, 2, 4, 8, 16, 32)
# With other counts of channels, cuDNN pads the images and has only slow kernels.
_ALIGNED_CHANNELS = 8


def _patch_product(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, layout: torch.memory_format
) -> torch.Tensor:
    height, width = weight.shape[2:]
    patches = x.unflatten(3, (-1, width)).unflatten(2, (-1, height)).permute(0, 2, 4, 1, 3, 5).flatten(3)
    # A copy, since a convolution's result is no view.
    return torch.nn.functional.linear(patches, weight.flatten(1), bias).permute(0, 3, 1, 2).clone(memory_format=layout)


def _pair(setting: Any) -> list[Any]:
    return list(setting) * (2 // len(setting)) if isinstance(setting, list | tuple) else [setting] * 2


def multiply_patches(graph: Graph) -> None:
    """The first layer of a vision transformer cuts an image of three channels into patches that do not overlap."""
    for node in calls(graph, torch.conv2d):
        x, weight, bias, *settings = named_arguments(node, _CONVOLUTION).values()
        if not all(is_plain(tensor) and is_static(tensor) for tensor in (node, x, weight)):
            continue
        images, result, kernel = example_of(x), example_of(node), list(example_of(weight).shape[2:])
        if result.itemsize != 2 or images.dim() != 4 or images.size(1) % _ALIGNED_CHANNELS == 0 or 0 in images.shape:
            continue
        divides = all(size % extent == 0 for size, extent in zip(images.shape[2:], kernel, strict=True))
        if divides and list(map(_pair, settings)) == [kernel, [0, 0], [1, 1], [1, 1]]:
            layout = torch.contiguous_format if result.is_contiguous() else torch.channels_last
            replace(node, add_call(node, _patch_product, x, weight, bias, layout))


def _interpolate(*args: Any, **kwargs: Any) -> Any:
    with no_python_dispatcher():
        return torch.nn.functional.interpolate(*args, **kwargs)


def keep_interpolation_channels_last(graph: Graph) -> None:
    """As eager does. On a GPU, PyTorch's trace makes the result planar if it has few channels."""
    for node in calls(graph, torch.nn.functional.interpolate):
        result, images = example_of(node), example_of(node.all_input_nodes[0])
        if (
            result is None
            or result.dim() != 4
            or {"area", "bicubic"} & set(map(str, (*node.args, *node.kwargs.values())))
        ):
            continue
        if suggest_memory_format(images) == torch.channels_last != suggest_memory_format(result):
            relaid = add_call(node.next, torch.clone, node, memory_format=torch.channels_last)
            relaid.meta = dict(node.meta)
            node.replace_all_uses_with(relaid, lambda user, relaid=relaid: user is not relaid)  # type: ignore[misc]


def _repeated(x: torch.Tensor, factors: list[int], dtype: torch.dtype, layout: torch.memory_format) -> torch.Tensor:
    x = x.to(dtype)
    for dim, factor in enumerate(factors, start=2):
        x = x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], factor, *x.shape[dim + 1 :]).flatten(dim, dim + 1)
    return x.clone(memory_format=layout)


def repeat_nearest_pixels(graph: Graph) -> None:
    """Enlarging by powers of two then computes no positions, and reads whole vectors."""
    for node in calls(graph, torch.nn.functional.interpolate):
        x, size, factor, mode, *_ = named_arguments(node, _INTERPOLATION).values()
        if not is_plain(x) or len(node.all_input_nodes) != 1 or mode not in ("nearest", "nearest-exact"):
            continue
        images, result = example_of(x), example_of(node)
        if size is None:
            factors = list(factor) if isinstance(factor, list | tuple) else [factor] * (images.dim() - 2)
        elif is_static(x):
            factors = [new / old for new, old in zip(result.shape[2:], images.shape[2:], strict=True)]
        else:
            continue
        if all(each in _EXACT_FACTORS for each in factors):
            whole, layout = list(map(int, factors)), suggest_memory_format(result)
            replace(node, add_call(node, _repeated, x, whole, result.dtype, layout))


def keep_interpolation_whole(graph: Graph) -> None:
    """Otherwise PyTorch takes it apart above autograd, into a gather for each corner and a scatter for its gradient."""
    for node in calls(graph, torch.nn.functional.interpolate):
        tensors, result = (node, *node.all_input_nodes), example_of(node)
        if len(tensors) != 2 or result is None or not result.is_floating_point():
            continue
        # PyTorch's own kernels take no symbolic sizes, and there is no rule for the gradient of bicubic.
        if all(map(is_static, tensors)) and not (
            result.requires_grad and "bicubic" in (*node.args, *node.kwargs.values())
        ):
            replace(node, add_call(node, _interpolate, *node.args, **node.kwargs))


def _wrapped(x: torch.Tensor, amounts: list[int]) -> torch.Tensor:
    for back, (low, high) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), start=1):
        x = torch.cat((x.narrow(-back, x.size(-back) - low, low), x, x.narrow(-back, 0, high)), -back)
    return x.contiguous()


def wrap_circular_pads(graph: Graph) -> None:
    """PyTorch assigns each border from the result so far, and every such step doubles the reads of the one before."""
    for node in calls(graph, torch.nn.functional.pad, torch._C._nn.pad):
        x, amounts, mode, *_ = named_arguments(node, _PAD).values()
        if mode == "circular" and is_plain(x) and len(node.all_input_nodes) == 1 and min(amounts) >= 0:
            replace(node, add_call(node, _wrapped, x, amounts))
