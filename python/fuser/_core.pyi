import enum
from collections.abc import Callable, Sequence
from typing import Any, overload

import torch

class InputError(RuntimeError):
    """A bad graph, bad arguments, or a missing GPU or NVRTC."""

class InternalError(RuntimeError):
    """A fault of fuser, of NVRTC or of the driver."""

class CheckError(RuntimeError):
    """A kernel failed the check that FUSER_CHECK turns on."""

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

    def interface(self) -> tuple[int, bool, list[str], list[int]]:
        """The number of outputs, whether it has a store, its `extern` nodes, and each input's GPU or -1."""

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

    def summary(self) -> str: ...
    def why(self, one: str, other: str, /) -> str:
        """As JSON."""

class Program:
    def __init__(self, graph: Graph, executor: Executor, gpu: str | None, fuse: bool) -> None: ...
    @property
    def executor(self) -> Executor: ...
    def text(self) -> str: ...
    def schedule(self) -> Schedule: ...

class Function:
    """See python/core/function.h."""

    donated: list[int]
    is_guarded: bool

    def __init__(
        self,
        program: Program,
        inputs: Sequence[int],
        dims: Sequence[int],
        outputs: Sequence[int],
        prologue: Callable[[Sequence[Any]], tuple[Any, ...]] | None,
        library: dict[str, Callable[..., Any]],
        allocators: Sequence[Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], torch.Tensor]],
        numbers: dict[int, float],
        owner: object,
    ) -> None: ...
    @property
    def program(self) -> Program: ...
    def call_boxed(self, arguments: list[Any], /) -> list[Any]: ...
    def survey(self, arguments: list[Any], /) -> tuple[bytes, tuple[int, ...]] | str: ...
    def written(self) -> list[int]: ...

class DirectFunction:
    def __init__(self, function: Function, mutated: Sequence[int], eager: Callable[..., Any]) -> None: ...
    def __call__(self, *arguments: Any) -> Any: ...

class LastCall:
    def inputs(self) -> list[tuple[str, str, int, tuple[int, ...], tuple[int, ...], int, float | None, int, int]]:
        """The name, type, device, sizes, strides, offset, value, and least and greatest valid integer of each."""

    def dims(self) -> dict[str, int]: ...
    def library_calls(self) -> list[tuple[str, str, int, str]]:
        """The name, target, number of operands and arguments of each."""

    def shares_gpu(self) -> bool: ...
    def graph_file(self) -> str: ...

class ReportFolder:
    """See diagnose/report_folder.h."""

    def __init__(self, path: str, /) -> None: ...
    def write(self, name: str, contents: bytes, /) -> None: ...
    def write_page(self, report_json: str, /) -> None: ...

def program_json(program: Program, title: str, measure: bool, /) -> str: ...
def predict(program: Program, fuse: bool, /) -> tuple[float, int]:
    """The microseconds and the peak bytes of the latest call."""

def write_file(path: str, text: str, /) -> None: ...
def safetensors_bytes(tensors_on_the_host: dict[str, torch.Tensor], /) -> bytes: ...
def read_safetensors(path: str, /) -> dict[str, tuple[bytearray, str, tuple[int, ...], tuple[int, ...]]]: ...
def last_call(program: Program, /) -> LastCall: ...
def last_kernel_call(program: Program, schedule: Schedule, kernel: int, /) -> LastCall: ...
def set_comparison_callback(callback: Callable[..., None] | None, run_fallback: bool) -> None: ...
def configure_log(channels: str, text_path: str, trace_path: str, /) -> None: ...
def set_gpu_shared(shared: bool, /) -> None: ...
def set_rank(rank: int, /) -> None: ...
def log_replay(text: str, /) -> None: ...
def log_fallback(operator: str, reason: str, location: Location, program: Program | None = None) -> None: ...
