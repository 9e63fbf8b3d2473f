"""Gives attention the arguments with which PyTorch chooses its fastest kernels.

Under torch.compile, libraries of models cannot look at a mask's values, so they pass one even where eager gets none.
"""

import enum
import functools
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._python_dispatch import _disable_current_modes

from fuser.lowering.nodes import calls, same
from fuser.rewrites.constants import constant_value
from fuser.rewrites.traced import add_call, example_of, is_plain, named_arguments

_PARAMETERS = {"query": None, "key": None, "value": None, "attn_mask": None, "dropout_p": 0.0, "is_causal": False}
_WIDEST_GROUPED_HEAD = 256


class _Mask(enum.Enum):
    IDLE = enum.auto()
    CAUSAL = enum.auto()
    OTHER = enum.auto()


def _kind_of(mask: Node, rows: int, columns: int) -> _Mask:
    if (value := constant_value(mask)) is None:
        return _Mask.OTHER
    with _disable_current_modes():
        kept, dropped = (value, ~value) if value.dtype == torch.bool else (value == 0, value.isneginf())
        if kept.all():
            return _Mask.IDLE
        triangle = torch.ones(rows, columns, dtype=torch.bool, device=value.device).tril()
        return _Mask.CAUSAL if torch.where(triangle, kept, dropped).all() else _Mask.OTHER


def _unrepeated(heads: Node) -> Node | None:
    """The tensor of shape (batch, heads, 1, length, width) whose heads are each repeated in `heads`."""
    if heads.target != "reshape" or not is_plain(heads) or (expanded := heads.all_input_nodes[0]).target != "expand":
        return None
    source = expanded.all_input_nodes[0]
    if not is_plain(source) or not example_of(source).dim() == example_of(expanded).dim() == 5:
        return None
    batch, count, repeats, *rest = example_of(expanded).shape
    shapes = (list(example_of(source).shape), list(example_of(heads).shape))
    return source if same(shapes, ([batch, count, 1, *rest], [batch, count * repeats, *rest])) else None


def _single_heads(source: torch.Tensor) -> torch.Tensor:
    # A view might keep all of a wider projection alive until the backward pass.
    return source.squeeze(2).contiguous()


def _may_use_flash(graph: Graph) -> bool:
    return torch.backends.cuda.flash_sdp_enabled() and not calls(graph, torch.nn.attention._sdpa_kernel)


def _share_heads(node: Node, arguments: dict[str, Any]) -> None:
    """Only the flash kernels take fewer keys than queries, and only without a mask and in 16 bits."""
    query, result = example_of(arguments["query"]), example_of(node)
    key, value = _unrepeated(arguments["key"]), _unrepeated(arguments["value"])
    if key is None or value is None or arguments["attn_mask"] is not None or result.itemsize != 2:
        return
    width, heads = result.size(-1), example_of(arguments["key"]).size(1)
    is_regular = (
        query.dim() == 4 and same(query.size(1), heads) and same(example_of(key).shape, example_of(value).shape)
    )
    if is_regular and isinstance(width, int) and width <= _WIDEST_GROUPED_HEAD and _may_use_flash(node.graph):
        key, value = (add_call(node, _single_heads, source) for source in (key, value))
        arguments.update(key=key, value=value, enable_gqa=True)


def simplify_attention(graph: Graph) -> None:
    kind_of = functools.cache(_kind_of)
    for node in calls(graph, torch.nn.functional.scaled_dot_product_attention):
        arguments = named_arguments(node, _PARAMETERS)
        if not is_plain(node) or not all(is_plain(arguments[name]) for name in ("query", "key", "value")):
            continue
        mask, lengths = arguments["attn_mask"], [example_of(arguments[name]).size(-2) for name in ("query", "key")]
        if is_plain(mask) and arguments["is_causal"] is False:
            kind = kind_of(mask, *lengths) if all(isinstance(length, int) for length in lengths) else _Mask.OTHER
            if kind is not _Mask.OTHER:
                arguments.update(attn_mask=None, is_causal=kind is _Mask.CAUSAL)
            elif not same(example_of(mask).stride()[-1:], (1,)):
                # With another stride PyTorch would fall back to plain products in float32.
                arguments["attn_mask"] = add_call(node, torch.clone, mask, memory_format=torch.contiguous_format)
        _share_heads(node, arguments)
        node.args, node.kwargs = (), arguments
