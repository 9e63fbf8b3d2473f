import enum
from collections.abc import Callable, Sequence
from typing import Any, overload

import torch

class InputError(RuntimeError):
    """A bad graph, bad arguments, or a missing GPU or NVRTC."""

class InternalError(RuntimeError):
    """A fault of fuser, of NVRTC or of the driver."""

class OverlapError(RuntimeError):
    """An input that the graph writes to overlaps another input."""

class Location:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, file: str, line: int, /) -> None: ...

class Graph:
    def add_line(self, line: str, location: Location, /) -> int:
        """Adds a line of the text format. Returns the number of the node that it defines, or -1."""

    def type_of(self, node: int, /) -> tuple[str, int, tuple[int, ...]]:
        """The element type, the GPU's index or -1, and the sizes at the dims' usual values."""

class Executor(enum.Enum):
    CUDA = 0
    EMULATOR = 1
    REFERENCE = 2

def find_executor(name: str, /) -> Executor: ...
def executor_from_environment() -> Executor | None: ...

class Schedule:
    def json(self) -> str: ...
    def sources(self) -> list[str]:
        """For each of the JSON's kernels; empty for work on the host."""

    def boundary_locations(self) -> list[str]: ...

class Program:
    def __init__(self, graph: Graph, executor: Executor, gpu: str | None, fuse: bool) -> None: ...
    def text(self) -> str: ...
    def schedule(self) -> Schedule: ...

class Function:
    """See python/core/function.h."""

    def __init__(
        self,
        program: Program,
        inputs: Sequence[int],
        dims: Sequence[int],
        outputs: Sequence[int],
        prologue: Callable[[Sequence[Any]], tuple[Any, ...]] | None,
        library: dict[str, Callable[..., Any]],
        allocators: Sequence[Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]],
        owner: object,
    ) -> None: ...
    def call_boxed(self, arguments: list[Any], /) -> list[Any]: ...

class DirectFunction:
    def __init__(self, function: Function, mutated: Sequence[int], eager: Callable[..., Any]) -> None: ...
    def __call__(self, *arguments: Any) -> Any: ...

def configure_log(channels: str, text_path: str, trace_path: str, /) -> None: ...
def set_rank(rank: int, /) -> None: ...
def log_fallback(operator: str, reason: str, location: Location, /) -> None: ...
