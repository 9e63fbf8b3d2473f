"""The operators without a rule that PyTorch's own decompositions turn into operators with one."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import get_decompositions

from fuser.lowering import float_arguments
from fuser.lowering.rules import aten

_ACTIVATIONS = """
    celu elu elu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    hardtanh_backward leaky_relu_backward log_sigmoid_forward log_sigmoid_backward mish mish_backward softplus
    softplus_backward softshrink threshold _prelu_kernel _prelu_kernel_backward
"""
_ARITHMETIC = """
    deg2rad rad2deg heaviside isneginf isposinf logaddexp logaddexp2 logit logit_backward nan_to_num sinc
    special_entr special_xlog1py xlogy
"""
_REDUCTIONS = "count_nonzero dot logsumexp nansum norm _weight_norm_interface"
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss huber_loss_backward
    mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward
"""
_MOVEMENT = """
    channel_shuffle eye pixel_shuffle pixel_unshuffle reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d roll rot90 tril triu upsample_nearest1d upsample_nearest2d
    upsample_nearest3d upsample_bilinear2d _reshape_alias
"""
_NORMS = "cudnn_batch_norm cudnn_batch_norm_backward"


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    names = " ".join((_ACTIVATIONS, _ARITHMETIC, _REDUCTIONS, _LOSSES, _MOVEMENT, _NORMS)).split()
    return get_decompositions([getattr(aten, name) for name in names]) | float_arguments.DECOMPOSITIONS
