"""The user's file and line for an FX node."""

import functools
import os
import re

import torch

from fuser import _core

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_FUSER = os.path.dirname(_core.__file__) + os.sep


def location_of(node: torch.fx.Node) -> _core.Location:
    return _innermost(node.meta.get("stack_trace") or "")


@functools.lru_cache(maxsize=1024)
def _innermost(stack_trace: str) -> _core.Location:
    """The innermost frame outside PyTorch, or else the innermost of all."""
    frames = [frame for frame in _FRAME.findall(stack_trace) if not frame[0].startswith(_FUSER)]
    frames = [frame for frame in frames if not frame[0].startswith(_PYTORCH)] or frames
    return _core.Location(frames[-1][0], int(frames[-1][1])) if frames else _core.Location()
