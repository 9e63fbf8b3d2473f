"""The operators without a rule that PyTorch's own decompositions turn into operators with one."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import get_decompositions

from fuser.lowering import alignment, biases, float_arguments
from fuser.lowering.rules import aten

_ACTIVATIONS = """
    celu elu elu_backward glu glu_backward hardshrink hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    hardtanh_backward leaky_relu_backward log_sigmoid_forward log_sigmoid_backward mish mish_backward softplus
    softplus_backward softshrink threshold _prelu_kernel _prelu_kernel_backward
"""
_ARITHMETIC = """
    deg2rad rad2deg heaviside isneginf isposinf logaddexp logaddexp2 logit logit_backward nan_to_num sinc
    special_entr special_xlog1py xlogy addr linalg_cross mvlgamma
"""
_REDUCTIONS = "count_nonzero dist dot nansum norm _weight_norm_interface"
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits huber_loss huber_loss_backward
    mse_loss mse_loss_backward smooth_l1_loss smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward
"""
_MOVEMENT = """
    channel_shuffle pixel_shuffle pixel_unshuffle roll rot90 tril triu upsample_nearest1d upsample_nearest2d
    upsample_nearest3d
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d _reshape_alias _unsafe_masked_index
    block_diag diag_embed im2col linspace logspace narrow_copy split_with_sizes_copy take grid_sampler_2d
    _unsafe_masked_index_put_accumulate
"""
_NORMS = "cudnn_batch_norm cudnn_batch_norm_backward renorm"
# Taken apart, these let the partition save a row's statistics in the place of the whole result.
_SOFTMAX = "_softmax _log_softmax"


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    names = " ".join((_ACTIVATIONS, _ARITHMETIC, _REDUCTIONS, _LOSSES, _MOVEMENT, _NORMS, _SOFTMAX)).split()
    borrowed = get_decompositions([getattr(aten, name) for name in names])
    return borrowed | alignment.DECOMPOSITIONS | biases.DECOMPOSITIONS | float_arguments.DECOMPOSITIONS
