"""Comparisons with eager PyTorch."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import fuser
from run import layout, sharing, tensors


def compile_with_fuser(fn, **settings):
    return torch.compile(fn, **{"backend": "fuser", "fullgraph": True, "dynamic": False, **settings})


def unfused(device):
    """Settings under which the CPU compiles no kernel, for tests of the lowering alone."""
    return {"options": {"executor": "reference"}} if device == "cpu" else {}


def fallbacks():
    return [operator for program in fuser.programs() for operator in program.fallbacks]


def gpu_kernels(program):
    return [kernel for kernel in program.kernels if kernel.device != "cpu"]


def launches(call):
    """How many kernels and copies the GPU runs for a call."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events())


def assert_call_matches(compiled, fn, args, **tolerance):
    """Values, layouts, aliasing, the inputs afterwards and their version counters."""
    own, eagers = copy.deepcopy(args), copy.deepcopy(args)
    before = [[tensor._version for tensor in tensors(tree)] for tree in (own, eagers)]
    outputs, expected = compiled(*own), fn(*eagers)
    torch.testing.assert_close(outputs, expected, equal_nan=True, **tolerance)
    torch.testing.assert_close(own, eagers, equal_nan=True, **tolerance)
    assert list(map(layout, tensors(outputs))) == list(map(layout, tensors(expected)))
    assert sharing(outputs, (own, outputs)) == sharing(expected, (eagers, expected))
    bumped = [
        [tensor._version > version for tensor, version in zip(tensors(tree), versions, strict=True)]
        for tree, versions in zip((own, eagers), before, strict=True)
    ]
    assert bumped[0] == bumped[1]
    return outputs


def assert_matches_eager(fn, *args, falls_back=(), **settings):
    compiled = compile_with_fuser(fn, **settings)
    outputs = assert_call_matches(compiled, fn, args)
    assert fuser.programs()
    assert sorted(fallbacks()) == sorted(falls_back)
    return outputs


def assert_gradients_match(fn, *args, falls_back=(), **settings):
    """In float64, so that the order of a sum does not show."""

    def results(function):
        leaves = tree_map_only(
            torch.Tensor, lambda t: t.detach().double().requires_grad_() if t.is_floating_point() else t, args
        )
        outputs = [output for output in tree_leaves(function(*leaves)) if output.requires_grad]
        torch.manual_seed(1)
        seeds = [torch.randn(output.shape, dtype=output.dtype, device=output.device) for output in outputs]
        wanted = [leaf for leaf in tensors(leaves) if leaf.requires_grad]
        return outputs, torch.autograd.grad(outputs, wanted, seeds, allow_unused=True, materialize_grads=True)

    torch.testing.assert_close(results(compile_with_fuser(fn, **settings)), results(fn))
    assert len(fuser.programs()) == 2
    assert sorted(fallbacks()) == sorted(falls_back)
