import math

import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import assert_call_matches, assert_gradients_match, compile_with_fuser, fallbacks, unfused

FUNCTIONS = {
    "norm": lambda x: F.layer_norm(x, x.shape[-1:]).softmax(0),
    "arithmetic_on_sizes": lambda x: torch.cat([x, x[1:]]).view(-1)[: x.numel() // 3] * (x.size(0) % 4),
    "size_as_a_float": lambda x: x / math.sqrt(x.size(1)),
    "largest_size": lambda x: x.sum() + torch.arange(torch.sym_max(*x.shape), device=x.device),
    "padding": lambda x: F.pad(x, (1, x.size(0)))[:, ::2] * 2,
    "size_as_a_result": lambda x: (x + 1, x.size(0) * 2),
}
SHAPES = [(5, 7), (9, 6), (17, 11)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_program_serves_every_size(name, device):
    compiled = compile_with_fuser(FUNCTIONS[name], dynamic=True)
    for shape in SHAPES:
        assert_call_matches(compiled, FUNCTIONS[name], [torch.randn(shape, device=device)])
    (program,) = fuser.programs()
    assert program.ir.startswith("dim ")
    assert not program.fallbacks


@pytest.mark.parametrize("name", ["norm", "arithmetic_on_sizes", "size_as_a_float", "padding"])
def test_gradients(name, device):
    assert_gradients_match(FUNCTIONS[name], torch.randn(SHAPES[0], device=device), dynamic=True, **unfused(device))


def test_sizes_that_shrink_need_no_python_on_a_call(device):
    compile_with_fuser(lambda x: x[:, 1:, 2:] * 2, dynamic=True)(torch.randn(5, 6, 7, device=device))
    assert "derived" not in fuser.programs()[0].ir


def test_sizes_reach_pytorchs_operators(device):
    def fn(x):
        return (x + 1).topk(x.size(0) - 2, dim=0).values * 2

    compiled = compile_with_fuser(fn, dynamic=True)
    for shape in SHAPES:
        assert_call_matches(compiled, fn, [torch.randn(shape, device=device)])
    assert fallbacks() == ["aten.topk.default"]


@pytest.mark.parametrize("numbers", [(3, 4, 50), (0.5, 2.0, -1.25)])
def test_a_changing_number_compiles_once(numbers, device):
    def fn(x, number):
        scaled = torch.add(x * number, number, alpha=2).sub(x, alpha=number)
        return scaled.addcmul(x, x, value=-number).clamp(max=number)

    compiled = compile_with_fuser(fn, dynamic=True)
    for number in numbers:
        assert_call_matches(compiled, fn, [torch.randn(9, device=device), number])
    assert len(fuser.programs()) == 1


def test_an_index_that_changes_between_calls_may_count_from_either_end(device):
    def fn(x, index):
        return x.sin()[:, index] * 2

    compiled, x = compile_with_fuser(fn, dynamic=True), torch.randn(3, 9, 4, device=device, requires_grad=True)
    for index in (5, 8, -2, -9, 0):
        results = compiled(x, index), fn(x, index)
        torch.testing.assert_close(*((y, torch.autograd.grad(y.sum(), x)) for y in results))
        assert not fallbacks()
    for index in (9, -10):
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            compiled(x, index)


@pytest.mark.parametrize("fn", [lambda x, index: x[index] * 2, lambda x, index: x.select_scatter(x[0] * 2, 0, index)])
def test_an_index_that_leaves_its_axis_between_calls_is_an_error(fn, device):
    compiled, x = compile_with_fuser(fn, dynamic=None), torch.randn(5, 3, device=device)
    for index in (1, 2, -5):
        assert_call_matches(compiled, fn, (x, index))
    for index in (5, 7, -6):
        with pytest.raises((IndexError, RuntimeError), match=r"out of range|select"):
            compiled(x, index)
