"""Whether other work may hold a part of the GPU."""

import os

import torch

from fuser import _core


def share_gpu(shared: bool = True) -> None:
    """From now on, makes no launch whose blocks must all run at once. `torch.distributed` implies this."""
    _core.set_gpu_shared(shared)


def rank_in_group() -> int | None:
    in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_rank() if in_group else None


def share_gpu_with_other_ranks() -> None:
    """A launcher's variable tells of them before the process group exists."""
    if rank_in_group() is not None or os.environ.get("WORLD_SIZE", "1") != "1":
        share_gpu()
