"""Whether other work may hold a part of the GPU."""

from fuser import _core


def share_gpu(shared: bool = True) -> None:
    """From now on, plans no launch whose blocks must all run at once. `torch.distributed` implies this."""
    _core.set_gpu_shared(shared)
