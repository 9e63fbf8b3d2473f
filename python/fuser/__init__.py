"""A GPU fusion compiler that explains its decisions. Use it with `torch.compile(model, backend="fuser")`."""

from fuser._core import InputError, InternalError
from fuser.explanation import Explanation, explain
from fuser.logs import set_logs
from fuser.program import Boundary, Kernel, Program, programs

__all__ = [
    "Boundary",
    "Explanation",
    "InputError",
    "InternalError",
    "Kernel",
    "Program",
    "explain",
    "programs",
    "set_logs",
]
