"""The changes to Dynamo's graph: merged linear layers, simpler attention, and patches as a product."""

import math

import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import assert_matches_eager, compile_with_fuser, unfused


def forward_ir_if_as_eager(fn, shapes, device, **tolerance):
    """Under autocast and with gradients, on small integers, whose sums are exact."""
    args = [torch.randint(-1, 2, shape, device=device).float().requires_grad_() for shape in shapes]

    def results(function):
        with torch.autocast(device, torch.float16):
            y = function(*args)
        return y, *torch.autograd.grad(y.sum(), args)

    own, expected = results(compile_with_fuser(fn, **unfused(device))), results(fn)
    torch.testing.assert_close(own, expected, **tolerance)
    assert own[0].stride() == expected[0].stride()
    return fuser.programs()[0].ir


def projections(x, first, second, bias):
    heads = F.linear(x, first, bias).view(2, 5, -1, 4).transpose(1, 2)
    return heads.relu() - (F.linear(x, second, bias) * F.linear(x, first, bias)).sum()


def flattened_projections(x, first, second, bias):
    return F.linear(x, first).view(-1) * F.linear(x, second).view(-1) + F.linear(x, second).sum() + bias.sum()


def projections_of_a_changing_tensor(x, first, second, bias):
    x = x.clone()
    return F.linear(x, first, bias) * F.linear(x.mul_(2), second, bias) * F.linear(x, first, bias)


@pytest.mark.parametrize(
    ("fn", "products"), [(projections, 1), (flattened_projections, 3), (projections_of_a_changing_tensor, 3)]
)
def test_linear_layers_of_one_tensor_are_merged_under_autocast(fn, products, device):
    assert forward_ir_if_as_eager(fn, [(2, 5, 4), (8, 4), (8, 4), (8,)], device).count("mm.default") == products


def triangle(x):
    positions = torch.arange(16, device=x.device)
    return positions[:, None] >= positions


def overwritten(mask):
    mask[5] = True
    return mask


MASKS = {
    "idle": (lambda x: (torch.arange(16, device=x.device) >= 0)[:, None].expand(16, 16), False),
    "causal": (triangle, False),
    "additive": (lambda x: torch.where(triangle(x), 0, -math.inf), False),
    "reversed": (lambda x: triangle(x).t(), True),
    "biased": (lambda x: torch.where(triangle(x), torch.arange(16, device=x.device) / 8, -math.inf), True),
    "overwritten": (lambda x: overwritten(triangle(x)), True),
    "of_data": (lambda x: triangle(x) | (x.sum() > 1000), True),
    "random": (lambda x: triangle(x) | (torch.rand(16, device=x.device) > 2), True),
    "expanded": (lambda x: (x[0, 0, :, :1] > -5).expand(16, 16), True),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_constant_mask_that_is_idle_or_causal_is_dropped(name, device):
    make_mask, stays = MASKS[name]

    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, make_mask(q))

    ir = forward_ir_if_as_eager(attend, [(2, 2, 16, 8)] * 3, device, rtol=5e-3, atol=5e-3)
    (call,) = (line for line in ir.splitlines() if "extern" in line and "attention" in line)
    assert ("t3" in call) == stays


def test_repeated_heads_are_shared(device):
    def attend(q, k, v):
        k, v = (heads[:, :, None].expand(2, 2, 3, 16, 8).reshape(2, 6, 16, 8) for heads in (k, v))
        return F.scaled_dot_product_attention(q, k, v, attn_mask=triangle(q))

    ir = forward_ir_if_as_eager(attend, [(2, 6, 16, 8), *[(2, 2, 16, 8)] * 2], device, rtol=5e-3, atol=5e-3)
    assert "expand(" not in ir


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("stride", "is_product"), [((2, 3), True), (2, False)])
def test_patches_that_do_not_overlap_are_a_product(stride, is_product, layout, device):
    def embed(x, weight, bias):
        return F.conv2d(x.contiguous(memory_format=layout), weight, bias, stride)

    ir = forward_ir_if_as_eager(embed, [(2, 3, 4, 9), (8, 3, 2, 3), (8,)], device)
    assert ("convolution" not in ir) == is_product


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("settings", "repeats"),
    [
        ({"scale_factor": 2}, True),
        ({"scale_factor": (1.0, 4.0), "mode": "nearest-exact"}, True),
        ({"size": (10, 12)}, True),
        ({"size": (10, 13)}, False),
        ({"scale_factor": 2, "mode": "bilinear"}, False),
    ],
)
def test_enlarging_by_powers_of_two_repeats_pixels(settings, repeats, layout, device):
    x = torch.randn(2, 8, 5, 6, device=device).contiguous(memory_format=layout)
    assert_matches_eager(lambda x: F.interpolate(x, **settings), x, **unfused(device))
    assert ("gather" not in fuser.programs()[0].ir) == repeats


def test_a_circular_pad_is_a_cat(device):
    assert_matches_eager(lambda x: F.pad(x, (1, 2), "circular"), torch.randn(2, 3, 5, device=device), **unfused(device))
    assert "= cat(" in fuser.programs()[0].ir
