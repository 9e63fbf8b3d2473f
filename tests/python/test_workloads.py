import pytest
import torch
from torch.utils._pytree import tree_map

import fuser
import more_workloads
from checks import compile_with_fuser, fallbacks, gpu_kernels
from run import layout, tensors
from workloads import WORKLOADS, Inputs

SHRINK = 512


@pytest.fixture(scope="module")
def measure():
    """The yardstick's own error measure. Importing it moves the caches, which is undone here."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.environ", {})
        import measure
    return measure


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload_is_as_accurate_as_eager(name, device, measure):
    fn, args = WORKLOADS[name][1](Inputs(device, SHRINK))
    reference = fn(*tree_map(measure.widened, args))
    expected = fn(*tree_map(torch.clone, args))
    outputs = compile_with_fuser(fn)(*tree_map(torch.clone, args))

    assert measure.worst_error(outputs, reference) <= max(2, 2 * measure.worst_error(expected, reference))
    assert [(t.dtype, t.shape, layout(t)) for t in tensors(outputs)] == [
        (t.dtype, t.shape, layout(t)) for t in tensors(expected)
    ]
    assert fuser.programs()
    assert not fallbacks()


# Kernels, and bytes moved as a multiple of the floor's, where these are not 1. A reduction over the whole GPU that
# feeds pointwise work reads its input twice.
COSTLIER = {
    "layernorm_backward_1024": (1, 1.03),
    "layernorm_backward_8192": (1, 1.05),
    "gelu_backward_bias_grad": (1, 1.03),
    "cross_entropy_with_grad": (2, 1),
    "qk_norm_rope": (3, 1),
    "batchnorm_relu_channels_last": (1, 1.52),
    "grad_norm_gpt2": (3, 1),
    "decode_rope": (1, 1.03),
    "unet_groupnorm_channels_last": (1, 1.52),
    "convnext_response_norm": (3, 1.57),
    "batchnorm_7x7": (1, 1.35),
    "latent_norm_and_rope": (1, 1.05),
    "moe_combine": (2, 1),
    "weighted_log_probabilities_with_grad": (2, 1),
    "dit_modulate_backward": (1, 1.05),
    "moe_router_losses": (2, 1.03),
    "smoothed_cross_entropy_with_grad": (3, 1),
    "adafactor_matrix": (3, 1.52),
}


@pytest.mark.parametrize("name", [*WORKLOADS, *more_workloads.WORKLOADS])
def test_kernels_and_bytes_at_full_size(name):
    fn, args = (WORKLOADS | more_workloads.WORKLOADS)[name][1](Inputs("meta", 1))
    (program,) = fuser.explain(fn, *args)
    kernels, passes = COSTLIER.get(name, (1, 1))
    floor = sum(t.nbytes for t in tensors((args, fn(*args))))
    assert len(gpu_kernels(program)) <= kernels
    assert sum(kernel.bytes for kernel in gpu_kernels(program)) <= 1.01 * passes * floor
