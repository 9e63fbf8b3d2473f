import copy

import pytest
import torch
from torch.optim.adagrad import adagrad

import fuser
from checks import compile_with_fuser, fallbacks, gpu_kernels, launches


@torch.no_grad()
def adagrad_step(params, grads, sums, steps, foreach):
    settings = {"lr": 0.1, "weight_decay": 0.0, "lr_decay": 0.05, "eps": 1e-10, "maximize": False}
    adagrad(params, grads, sums, steps, foreach=foreach, **settings)


def adagrad_state(count, device):
    shapes = [(3 + k, 8) if k % 2 else (5 + k,) for k in range(count)]
    params, grads, sums = ([torch.rand(shape, device=device) for shape in shapes] for _ in range(3))
    return params, grads, sums, [torch.tensor(float(k)) for k in range(count)]


def with_gradients(count, device):
    params = [torch.nn.Parameter(param) for param in adagrad_state(count, device)[0]]
    for param in params:
        param.grad = torch.randn_like(param)
    return params


@pytest.mark.parametrize(("count", "foreach"), [(4, False), (4, True), (100, True)])
def test_functional_adagrad_is_one_kernel(count, foreach, device, log):
    read_log = log("fusion")
    state = adagrad_state(count, device)
    expected = copy.deepcopy(state)
    step = compile_with_fuser(adagrad_step)
    for _ in range(10):
        step(*state, foreach)
        adagrad_step(*expected, foreach)

    torch.testing.assert_close(state, expected)
    (program,) = fuser.programs()
    assert not program.fallbacks
    assert len(gpu_kernels(program)) == 1
    assert {boundary.reason for boundary in program.boundaries} == {"device-mismatch"}
    assert "device mismatch (node1: cpu, node2: cuda:0)" in read_log()
    if device == "cuda":
        assert launches(lambda: step(*state, foreach)) == 1


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (torch.optim.Adagrad, {"lr_decay": 0.05}),
        (torch.optim.AdamW, {}),
        (torch.optim.SGD, {"lr": 0.1, "weight_decay": 0.1}),
    ],
)
def test_optimizer_step_is_at_most_two_kernels(kind, settings, device):
    params = with_gradients(4, device)
    expected = copy.deepcopy(params)
    for param, twin in zip(params, expected, strict=True):
        twin.grad = param.grad.clone()
    step = torch.compile(kind(params, foreach=True, **settings).step, backend="fuser")
    eager = kind(expected, foreach=True, **settings)
    for _ in range(3):
        step()
        eager.step()

    torch.testing.assert_close(params, expected)
    assert not fallbacks()
    assert 1 <= len(gpu_kernels(fuser.programs()[-1])) <= 2
    if device == "cuda":
        assert launches(step) <= 2
