"""Which graphs PyTorch can capture, and the capture itself."""

import functools
import threading
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch._inductor.utils import is_cudagraph_unsafe_fx_node

from fuser import _core
from fuser.garbage import without_garbage_collection
from fuser.lowering.library import is_expected, leaves, operator_name

_PLAIN_TAGS = {torch.Tag.core, torch.Tag.pointwise, torch.Tag.nondeterministic_seeded}
_WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

_one_at_a_time = threading.Lock()


def find_obstacle(graph: torch.fx.Graph, library: Collection[str]) -> str | None:
    """`library` names the operators that PyTorch runs.

    A capture that fails leaves PyTorch's allocator and generator unusable, so what is in doubt is not tried.
    """
    for node in graph.nodes:
        if node.op == "call_function" and operator_name(node) in library and not _is_repeatable(node):
            return f"{operator_name(node)} may wait for the GPU or keep state on the host"
        if node.op == "placeholder" and not isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt | int):
            return f"{node.name} is neither a tensor nor an integer"
    tensors = _tensors_in(graph)
    if any(each.layout != torch.strided or each.is_nested or each.is_conj() or each.is_neg() for each in tensors):
        return "a tensor is sparse, nested or a conjugate view"
    if len({each.device for each in tensors}) != 1:
        return "its tensors are not on one GPU, and a replay would not update those on the host"
    return None


def device_of(graph: torch.fx.Graph) -> torch.device:
    return _tensors_in(graph)[0].device


def _tensors_in(graph: torch.fx.Graph) -> list[torch.Tensor]:
    return [each for each in leaves([node.meta.get("val") for node in graph.nodes]) if isinstance(each, torch.Tensor)]


def _is_repeatable(node: torch.fx.Node) -> bool:
    target, name = node.target, operator_name(node)
    if not isinstance(target, torch._ops.OpOverload) or target.namespace not in ("aten", "prims"):
        return False
    if is_cudagraph_unsafe_fx_node(node) or _WAITING_TAGS.intersection(target.tags):
        return False
    if "efficient_attention" in name:
        # Its seed is on the GPU under a capture and on the host otherwise, and its gradient assumes its own case.
        given = dict(zip((each.name for each in target._schema.arguments), node.args, strict=False)) | node.kwargs
        return not given.get("dropout_p")
    return is_expected(name) or "_backward." in name or bool(_PLAIN_TAGS.intersection(target.tags))


class Capturer:
    """CUDA graphs on one GPU. Each has a memory pool of its own, so they may be replayed in any order."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @staticmethod
    def refusal(executor: _core.Executor) -> str | None:
        return None if executor == _core.Executor.CUDA else f"the executor is {executor.name.lower()}"

    def current_stream(self) -> int:
        return torch._C._cuda_getCurrentRawStream(self.device.index)

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0]

    def capture(
        self, run: Callable[[list[Any]], list[Any]], arguments: list[Any]
    ) -> tuple[Callable[[], None], Any, int]:
        """What repeats a call on the current stream; its outputs, which have no values until then; and its bytes."""
        graph = torch.cuda.CUDAGraph()
        with _one_at_a_time, without_garbage_collection(), torch.cuda.device(self.device):
            current, side = torch.cuda.current_stream(), _side_stream(self.device)
            # cuBLAS then takes a workspace from this graph's pool, and shares it with nothing else.
            torch._C._cuda_clearCublasWorkspaces()
            # The allocator cannot give cached memory back during a capture.
            torch.cuda.empty_cache()
            reserved = torch.cuda.memory_reserved()
            # The start of a capture resets the generator's state on the GPU, which an earlier replay may be reading.
            side.wait_stream(current)
            with torch.cuda.stream(side):
                # That state outlives this graph, so it must not be an inference tensor.
                with torch.inference_mode(False):
                    graph.capture_begin(capture_error_mode="thread_local")
                try:
                    outputs = run(list(arguments))
                finally:
                    graph.capture_end()
                    torch._C._cuda_clearCublasWorkspaces()
            current.wait_stream(side)
            return graph.replay, outputs, torch.cuda.memory_reserved() - reserved


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    # PyTorch hands out its streams in turn. Those of high priority are the least likely to be in a user's hands too.
    return torch.cuda.Stream(device, priority=-1)
