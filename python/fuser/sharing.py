"""Whether other work may hold a part of the GPU."""

import os

import torch

from fuser import _core


def share_gpu(shared: bool = True) -> None:
    """From now on, makes no launch whose blocks must all run at once. `torch.distributed` implies this."""
    _core.set_gpu_shared(shared)


def notice_other_ranks() -> None:
    """A launcher's variable tells of them before the process group exists."""
    in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    if in_group:
        _core.set_rank(torch.distributed.get_rank())
    if in_group or os.environ.get("WORLD_SIZE", "1") != "1":
        share_gpu()
