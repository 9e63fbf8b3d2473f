import pytest
import torch
from torch.utils._pytree import tree_map

import fuser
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


@pytest.mark.parametrize("name", [name for name, (group, _) in WORKLOADS.items() if group != "hard"])
def test_easy_workload_is_one_kernel_at_full_size(name):
    fn, args = WORKLOADS[name][1](Inputs("meta", 1))
    (program,) = fuser.explain(fn, *args)
    assert len(gpu_kernels(program)) == 1
