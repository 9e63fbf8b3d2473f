"""Which of the IR's devices a PyTorch tensor is on."""

import enum

import torch

from fuser.tensors import DTYPE_NAMES

HOST = -1  # any other device is the index of a GPU


def device_text(device: int) -> str:
    return "cpu" if device == HOST else f"cuda:{device}"


class Placement(enum.Enum):
    ACTUAL = enum.auto()
    STAND_IN = enum.auto()
    """CPU and meta tensors stand in for those on cuda:0, except for 0-dim CPU inputs."""
    META = enum.auto()
    """Meta tensors do, and CPU tensors are on the host."""

    def device_of(self, tensor: torch.Tensor, is_input: bool = False) -> int:
        """`is_input` is for the user's own arguments, and not for what a backward graph gets from its forward one."""
        if self is Placement.STAND_IN:
            return HOST if is_input and tensor.dim() == 0 and tensor.device.type == "cpu" else 0
        return tensor.device.index or 0 if tensor.device.type == self._gpu_type else HOST

    @property
    def _gpu_type(self) -> str:
        return "cuda" if self is Placement.ACTUAL else "meta"

    def why_opaque(self, tensor: torch.Tensor) -> str | None:
        """What makes a tensor one that only PyTorch can read, if anything does."""
        if tensor.dtype not in DTYPE_NAMES:
            return f"the IR has no {tensor.dtype}"
        if tensor.layout != torch.strided or tensor.is_nested:
            return "a tensor is sparse or nested"
        if tensor.is_neg() or tensor._is_zerotensor():
            return "a tensor's memory does not hold its values"
        if tensor.device.type not in ("cpu", self._gpu_type):
            return f"a tensor is on {tensor.device.type}"
        return None
