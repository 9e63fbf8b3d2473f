"""What the forward graph saves for the backward one, and the shapes in which libraries get their operands."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import fuser
from checks import assert_gradients_match, assert_matches_eager, compile_with_fuser, unfused


def saved_by(fn, *args, device, **settings):
    """The type and the number of elements of each saved tensor that is no argument, the largest first."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        compile_with_fuser(fn, **settings, **unfused(device))(*args)
    given = {arg.data_ptr() for arg in args}
    return sorted(((t.dtype, t.numel()) for t in saved if t.data_ptr() not in given), key=lambda entry: -entry[1])


def parameter(*shape, device, dtype=torch.float32):
    return torch.randn(*shape, device=device, dtype=dtype, requires_grad=True)


def test_pointwise_work_is_done_again(device):
    x, bias = parameter(8, 32, device=device), parameter(32, device=device)
    assert saved_by(lambda x, bias: F.silu(F.gelu(x + bias)) * x.sigmoid(), x, bias, device=device) == []


NORMS = {
    "group": lambda x, w, b: F.silu(F.group_norm(x, 2, w, b)),
    "group, modulated": lambda x, w, b: F.gelu(F.group_norm(x, 2) * w[:, None, None] + b[:, None, None]),
    "instance": lambda x, w, b: F.leaky_relu(F.instance_norm(x, weight=w, bias=b)),
    "batch": lambda x, w, b: F.hardswish(F.batch_norm(x, b.detach() * 0, w.detach() * 0, w, b, training=True)),
    "batch, ReLU": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True).relu() * 2,
    "layer": lambda x, w, b: F.layer_norm(x, [6]) * w + b,
}


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_norms_result_is_computed_again_from_its_statistics(name, dynamic, device):
    x, weight, bias = (parameter(*shape, device=device) for shape in ((3, 6, 5, 6), (6,), (6,)))
    assert saved_by(NORMS[name], x, weight, bias, device=device, dynamic=dynamic)[0][1] <= x.numel() // 6


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_gradients_of_a_norm_that_is_computed_again(name, dynamic, device):
    x, weight, bias = (torch.randn(shape, device=device) for shape in ((3, 6, 5, 6), (6,), (6,)))
    x = x if dynamic else x.contiguous(memory_format=torch.channels_last)
    assert_gradients_match(NORMS[name], x, weight, bias, dynamic=dynamic, **unfused(device))


READERS = {
    "pointwise": lambda x, w: F.silu(x * 2) * w,
    "a view": lambda x, w: F.silu(x.t().t() + 2) * w,
    "a view alone": lambda x, w: (x.t().t() + w).sin(),
    "a frozen norm": lambda x, w: F.batch_norm(x, None, None, training=True) * w,
    "a norm's bias": lambda x, w: F.silu(F.group_norm(w.expand(4, 6) * w, 2, w, x[0])),
}


@pytest.mark.parametrize("name", READERS)
def test_nothing_is_computed_again_from_an_input_that_the_forward_graph_overwrites(name, device):
    def fn(x, w):
        y = READERS[name](x, w)
        x.mul_(3)
        return y

    x, w, seed = torch.randn(4, 6, device=device), parameter(6, device=device), torch.randn(4, 6, device=device)
    compiled = compile_with_fuser(fn, **unfused(device))
    torch.testing.assert_close(*(torch.autograd.grad(f(x.clone(), w), w, seed) for f in (compiled, fn)))


def test_a_narrow_group_norm_is_computed_from_unrounded_statistics(device):
    x = (parameter(2, 4, 64, device=device).detach() + 100).bfloat16().requires_grad_()
    y = compile_with_fuser(lambda x: F.silu(F.group_norm(x, 2)))(x)
    torch.testing.assert_close(y, F.silu(F.group_norm(x.float(), 2)).bfloat16())


def test_cross_entropy_saves_only_the_statistics_of_rows(device):
    logits, labels = parameter(8, 50, device=device, dtype=torch.bfloat16), torch.arange(8, device=device)
    saved = saved_by(lambda logits, labels: F.cross_entropy(logits.float(), labels), logits, labels, device=device)
    assert [elements for _, elements in saved] == [8, 8, 1]


def test_pooling_saves_narrow_indices(device):
    x = parameter(2, 3, 8, 8, device=device)
    assert saved_by(lambda x: F.max_pool2d(x, 3, 2, 1), x, device=device) == [(torch.int16, 96)]


def test_a_checkpoint_saves_nothing_of_its_own(device):
    def block(x, weight):
        return ((x @ weight).sigmoid() @ weight).tanh()

    x, weight = parameter(8, 4, device=device), parameter(4, 4, device=device)
    assert saved_by(block, x, weight, device=device)
    assert not saved_by(lambda *args: checkpoint(block, *args, use_reentrant=False), x, weight, device=device)


def test_a_checkpoint_draws_the_same_mask_again(device):
    x = torch.ones(1000, device=device, requires_grad=True)
    y = compile_with_fuser(lambda x: checkpoint(lambda x: F.dropout(x, 0.5) * x, x, use_reentrant=False))(x)
    y.sum().backward()
    assert 400 < y.count_nonzero() < 600
    torch.testing.assert_close(x.grad, 2 * y)


def test_the_mean_of_channels_last_planes_needs_no_fallback(device):
    x = torch.randn(2, 4, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
    assert_gradients_match(lambda x: F.adaptive_avg_pool2d(x * 2, 1).flatten(1), x, **unfused(device))


@pytest.mark.parametrize("with_bias", [False, True])
def test_large_products_of_odd_extents_are_padded(with_bias, device):
    shapes = [(256, 259), (257, 259), (257,)][: 2 + with_bias]
    # Sums of these are exact in any order.
    args = [torch.randint(-1, 2, shape, device=device).bfloat16().requires_grad_() for shape in shapes]
    seed = torch.randint(-1, 2, (256, 257), device=device).bfloat16()

    def results(linear):
        y = linear(*args)
        return y, *torch.autograd.grad(y, args, seed)

    compiled = compile_with_fuser(lambda *args: F.linear(*args), **unfused(device))
    torch.testing.assert_close(results(compiled), results(F.linear), rtol=0, atol=0, check_stride=True)
    products = re.findall(r'"aten\.(?:add)?mm.*result=bf16\[\d+, (\d+)\]', "".join(p.ir for p in fuser.programs()))
    assert products == ["320"] * 3


@pytest.mark.parametrize("training", [False, True])
def test_narrow_convolutions_run_channels_last_and_results_have_eagers_strides(training, device):
    def fn(x, first, second):
        hidden = F.conv2d(x, first, padding=1).relu()
        last = F.conv2d(hidden * 2, second, padding=1)
        return last, (last + hidden).view(2, -1).sum(1), hidden + 1

    # Sums of these are exact in any order.
    shapes = [(2, 2, 3, 5), (2, 2, 3, 3), (2, 2, 3, 3)]
    args = [torch.randint(-1, 2, shape, device=device).half().requires_grad_(training) for shape in shapes]

    def results(function):
        outputs = function(*args)
        seeds = [torch.ones_like(output) for output in outputs]
        return outputs, torch.autograd.grad(outputs, args, seeds) if training else ()

    torch.testing.assert_close(results(compile_with_fuser(fn)), results(fn), rtol=0, atol=0, check_stride=True)
    ir = "".join(program.ir for program in fuser.programs())
    images = re.findall(r"(?:result=|result\(\w+, )f16\[2, 2, 3, 5\].*strides=(\[.*?\])", ir)
    assert images == ["[30, 1, 10, 2]"] * (4 if training else 2)


@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_convolutions_bias_is_generated(convolve, frozen, device):
    def fn(x, weight, bias):
        return convolve(x.detach(), weight.detach(), bias) if frozen else convolve(x, weight, bias)

    args = [torch.randn(shape, device=device) for shape in ((2, 3, 4, 5), (3, 3, 2, 2), (3,))]
    assert_gradients_match(fn, *args, **unfused(device))
    assert 'arguments="t0, t1, None' in fuser.programs()[0].ir
    assert "= sum(" in fuser.programs()[1].ir


def test_planar_images_are_written_channels_last_for_channels_last_weights(device):
    def fn(x, weight):
        return F.conv2d(x * 2, weight)

    x, weight = (torch.randint(-1, 2, shape, device=device).half() for shape in ((2, 3, 4, 5), (8, 3, 2, 2)))
    assert_matches_eager(fn, x, weight.contiguous(memory_format=torch.channels_last), **unfused(device))
    assert "mul(x, 2, strides=[60, 1, 15, 3])" in fuser.programs()[0].ir


@pytest.mark.gpu
def test_a_weights_gradient_is_multiplied_into_float32():
    x, weight = (torch.randint(-1, 2, (64, 32), device="cuda").float().requires_grad_() for _ in range(2))

    def gradient(linear):
        with torch.autocast("cuda", torch.bfloat16):
            return torch.autograd.grad(linear(x, weight).sum(), weight)

    torch.testing.assert_close(gradient(compile_with_fuser(lambda *args: F.linear(*args))), gradient(F.linear))
    assert "aten.mm.dtype" in fuser.programs()[1].ir
