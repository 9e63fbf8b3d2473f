"""A GPU fusion compiler that explains its decisions. Use it with `torch.compile(model, backend="fuser")`."""

from fuser._core import CheckError, InputError, InternalError
from fuser.answer import Answer
from fuser.comparison import set_comparison_callback
from fuser.control import assert_max_kernels, barrier
from fuser.explanation import Explanation, explain
from fuser.inputs import Input, Inputs
from fuser.logs import set_logs
from fuser.program import Boundary, Kernel, Program, programs
from fuser.repro import run_graph

__all__ = [
    "Answer",
    "Boundary",
    "CheckError",
    "Explanation",
    "Input",
    "InputError",
    "Inputs",
    "InternalError",
    "Kernel",
    "Program",
    "assert_max_kernels",
    "barrier",
    "explain",
    "programs",
    "run_graph",
    "set_comparison_callback",
    "set_logs",
]
