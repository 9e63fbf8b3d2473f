import gc
import weakref

import pytest
import torch

import fuser
from checks import assert_matches_eager, compile_with_fuser, fallbacks


def test_views_of_inputs_and_of_outputs_share_memory(device):
    def fn(x):
        y = x * 2
        return x, x[1:], y, y.t(), y[0], x.clone(), x * 2

    assert_matches_eager(fn, torch.randn(3, 4, device=device))


def test_an_output_returned_twice_is_one_tensor(device):
    def fn(x):
        y = x + 1
        return y, y, y.detach()

    first, second, detached = assert_matches_eager(fn, torch.randn(5, device=device))
    assert first is second
    assert detached is not first


def test_a_mutated_input_is_returned_itself_and_written_once(device):
    x = torch.zeros(5, device=device)
    assert compile_with_fuser(lambda x: x.add_(1))(x) is x
    assert x.tolist() == [1] * 5
    assert x._version > 0
    assert "output" not in fuser.programs()[0].ir


def test_mutation_through_views(device):
    def fn(x, y):
        before = x.clone()
        x[:, 1:3].mul_(2)
        x[0] = y
        return before, x.sum(0), x[1]

    assert_matches_eager(fn, torch.randn(3, 4, device=device), torch.randn(4, device=device))


def test_inputs_can_swap(device):
    def fn(a, b):
        old = a.clone()
        a.copy_(b)
        b.copy_(old)

    assert_matches_eager(fn, torch.randn(100, device=device), torch.randn(100, device=device))


def test_a_view_made_by_pytorch_does_not_see_a_later_mutation(device):
    def fn(x):
        old = x.diagonal().clone()
        x.add_(1)
        return old + x[0]

    assert_matches_eager(fn, torch.randn(4, 4, device=device), falls_back=["aten.diagonal.default"])


def test_a_misaligned_view_made_by_pytorch_stays_a_view(device):
    x = torch.randn(4, 4, device=device)
    diagonal = compile_with_fuser(lambda x: x.diagonal(1))(x)
    assert diagonal.data_ptr() == x.diagonal(1).data_ptr()


@pytest.mark.parametrize("offsets", [(8, 1, 2), (1, 2, 8)])
@pytest.mark.parametrize("returns_a_view", [False, True])
def test_overlapping_inputs(offsets, returns_a_view, device):
    def fn(a, b):
        a.add_(1)
        return (b * 2, b[1:]) if returns_a_view else b * 2

    compiled = compile_with_fuser(fn)
    for offset in offsets:
        base, expected = (torch.arange(12.0, device=device) for _ in range(2))
        second = base[offset : offset + 4].clone() if offset == 8 else base[offset : offset + 4]
        torch.testing.assert_close(compiled(base[:4], second), fn(expected[:4], expected[offset : offset + 4]))
        torch.testing.assert_close(base, expected)


def test_a_negative_view_keeps_its_sign(device):
    x = torch.randn(5, device=device)
    compiled = compile_with_fuser(lambda x: x + 1)
    torch.testing.assert_close(compiled(x), x + 1)
    torch.testing.assert_close(compiled(torch._neg_view(x)), 1 - x)


def test_a_negative_view_as_a_gradient(device):
    x, seed = torch.randn(5, device=device, requires_grad=True), torch.randn(5, device=device)
    compile_with_fuser(lambda x: x * 2)(x).backward(torch._neg_view(seed))
    torch.testing.assert_close(x.grad, -2 * seed)


def test_autograd_notices_a_mutation(device):
    x, factor = torch.randn(5, device=device, requires_grad=True), torch.randn(5, device=device)
    product = x * factor
    compile_with_fuser(lambda factor: factor.mul_(2))(factor)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_an_output_that_needs_a_gradient_can_be_changed_in_place(device):
    x, weight = torch.randn(2, 3, 4, device=device), torch.randn(4, 4, device=device, requires_grad=True)
    (gradient,) = torch.autograd.grad(compile_with_fuser(torch.matmul)(x, weight).relu_().sum(), weight)
    torch.testing.assert_close(gradient, torch.autograd.grad((x @ weight).relu().sum(), weight)[0])


@pytest.mark.parametrize("fn", [lambda x: x.add_(1) * 2, lambda x: (x @ x).relu()])
def test_no_tensor_outlives_its_call(fn, device):
    compiled = compile_with_fuser(fn)
    for _ in range(2):
        x = torch.randn(4, 4, device=device)
        references = [weakref.ref(x), weakref.ref(compiled(x))]
        del x
        gc.collect()
        assert [reference() for reference in references] == [None, None]
    assert fuser.programs()
    assert not fallbacks()


def test_two_outputs_with_the_same_bits_share_memory(device):
    def fn(x):
        y = x * 2
        return y, y.view(torch.int32)

    compiled = compile_with_fuser(fn)
    floats, integers = compiled(torch.ones(5, device=device))
    integers.zero_()
    assert floats.tolist() == [0] * 5


def test_parts_of_a_view_of_bits_are_generated(device):
    assert_matches_eager(lambda x: (x * 2).view(torch.int32).chunk(2), torch.randn(4, 6, device=device))
    assert fuser.programs()[0].kernels
