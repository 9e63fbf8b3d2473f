"""A GPU fusion compiler that explains its decisions. Use it with `torch.compile(model, backend="fuser")`."""

from fuser._core import CheckError, InputError, InternalError
from fuser.answer import Answer
from fuser.comparison import load_tensors, set_comparison_callback
from fuser.control import assert_max_kernels, barrier
from fuser.explanation import Explanation, explain
from fuser.inputs import Input, Inputs
from fuser.logs import set_logs
from fuser.program import Boundary, Kernel, Program, programs
from fuser.reporting import GraphReport, Report, report
from fuser.repro import run_graph
from fuser.sharing import share_gpu

__all__ = [
    "Answer",
    "Boundary",
    "CheckError",
    "Explanation",
    "GraphReport",
    "Input",
    "InputError",
    "Inputs",
    "InternalError",
    "Kernel",
    "Program",
    "Report",
    "assert_max_kernels",
    "barrier",
    "explain",
    "load_tensors",
    "programs",
    "report",
    "run_graph",
    "set_comparison_callback",
    "set_logs",
    "share_gpu",
]
