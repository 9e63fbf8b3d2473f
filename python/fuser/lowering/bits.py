"""The rule for viewing a tensor's bits as another type. It makes a new tensor, where PyTorch shares the memory."""

import torch
from torch.fx import Node

from fuser.lowering.devices import HOST
from fuser.lowering.library import storage_of
from fuser.lowering.rules import Result, aten, rule_with_result
from fuser.lowering.scalars import UnsupportedError
from fuser.lowering.value import Value, apply


def _is_made_of(view: Node, node: Node) -> bool:
    while view is not node and view.all_input_nodes:
        view = view.all_input_nodes[0]
    return view is node


def must_stay_a_view(node: Node) -> bool:
    """Whether it is such a view, and of the graph's outputs in its memory only some are views of it."""
    if node.target is not aten.view.dtype:
        return False
    outputs, memory = node.graph.output_node().all_input_nodes, storage_of(node.meta["val"])
    return len({_is_made_of(output, node) for output in outputs if storage_of(output.meta.get("val")) == memory}) > 1


@rule_with_result(aten.view.dtype)
def view_as_type(result: Result, x: Value, dtype: torch.dtype) -> Value:
    if x.is_in_memory or x.device == HOST or not result.example.is_contiguous():
        raise UnsupportedError("its operand is in memory anyway, or is not contiguous")
    # A 16-bit float from bits would lose those of a NaN, which packed data may well have.
    match x.dtype, dtype:
        case torch.float32, torch.int32:
            return apply("to_bits", x)
        case torch.int32, torch.float32:
            return apply("from_bits", x)
        case torch.bfloat16, torch.int16:
            return apply("bitwise_right_shift", apply("to_bits", x), 16)
        case (torch.int8, torch.uint8) | (torch.uint8, torch.int8):
            return x
    raise UnsupportedError(f"it reads {x.dtype} as {dtype}")
