"""Each rule against eager. A row is a function of the tensors that `operands` makes."""

import inspect
import math

import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import assert_call_matches, assert_gradients_match, assert_matches_eager, compile_with_fuser, unfused

aten = torch.ops.aten

UNARY = """
    neg abs sign sgn relu floor ceil trunc round frac reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sigmoid
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc lgamma isnan isinf isfinite signbit logical_not
    square nan_to_num
"""
BINARY = """
    add sub mul div maximum minimum fmod remainder floor_divide atan2 hypot copysign pow eq ne lt le gt ge logical_and
    logical_or logical_xor fmax fmin
"""
INTEGER = (
    "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift fmod remainder floor_divide pow div"
)
UNARY_OPS, BINARY_OPS, INTEGER_OPS = (
    [getattr(torch, name) for name in ops.split()] for ops in (UNARY, BINARY, INTEGER)
)


def operands(fn, device):
    available = {
        "x": torch.randn(3, 4, 6),
        "y": torch.randn(3, 4, 6),
        "row": torch.randn(6),
        "bias": torch.randn(6),
        "matrix": torch.randn(5, 4),
        "channel": torch.rand(4) + 0.5,
        "shift": torch.randn(4),
        "image": torch.randn(2, 4, 3, 5).contiguous(memory_format=torch.channels_last),
        "scalar": torch.tensor(1.5),
        "special": torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -2.5, 0.5]),
        "whole": torch.randint(-9, 9, (3, 4, 6), dtype=torch.int32),
        "small": torch.randint(1, 5, (6,), dtype=torch.int8),
        "mask": torch.rand(4, 6) > 0.5,
        "index": torch.randint(3, (2, 5)),
        "labels": torch.tensor([3, 0, -100, 1, 1]),
        "empty": torch.empty(0, 6),
    }
    return [available[name].to(device) for name in inspect.signature(fn).parameters]


def with_running_statistics(image, channel, shift):
    mean, variance = shift.clone(), channel.clone()
    return F.batch_norm(image, mean, variance, training=True), mean, variance


RESAMPLINGS = ({"scale_factor": 2}, {"scale_factor": (1.7, 0.6)}, {"size": (1, 19)})

WITH_GRADIENTS = {
    "planar_group_norms": lambda x, channel, shift: [
        F.group_norm(x.repeat(1, 1, 16).sin(), groups, channel, shift) for groups in (2, 4)
    ],
    "alpha": lambda x, row: (torch.add(x, row, alpha=2), torch.sub(x, row, alpha=0.5), torch.rsub(x, row), 3 - x),
    "powers": lambda channel: [channel**exponent for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)] + [2**channel],
    "clamp": lambda x, row: (x.clamp(-0.5, 0.5), x.clamp(min=row), x.clamp_max(0.1), F.hardtanh(x), F.relu6(x)),
    "ternary": lambda x, y, row: (x.addcmul(y, row, value=2), x.addcdiv(y, row), x.lerp(y, 0.7), x.lerp(y, row)),
    "select": lambda x, y, mask: (torch.where(mask, x, y), torch.where(mask, x, 2), x.masked_fill(mask, -1)),
    "gelu": lambda x: (F.gelu(x), F.gelu(x, approximate="tanh")),
    "activations": lambda x: (F.silu(x), x.sigmoid(), x.tanh(), x.relu(), F.leaky_relu(x, 0.2)),
    "decomposed": lambda x: (F.elu(x), F.softplus(x), F.mish(x), F.hardswish(x), F.glu(x), F.logsigmoid(x)),
    "softmax": lambda x: (x.softmax(-1), x.softmax(0), x.log_softmax(1), x.logsumexp(2)),
    "sums": lambda x: (x.sum(), x.sum((0, 2), keepdim=True), x.mean(), x.mean(-1), x.amax(1), x.amin((0, 1))),
    "variance": lambda x: (x.var(), x.std(1), *torch.var_mean(x, (0, 2), correction=0), *torch.std_mean(x, 0)),
    "windows": lambda x: [op(x.view(3, 2, 2, 2, 3), (2, 4)) for op in (torch.sum, torch.mean, torch.amax, torch.amin)],
    "vector_norm": lambda x: [x.norm(), *(torch.linalg.vector_norm(x, order, 1) for order in (1, 3, math.inf))],
    "layer_norm": lambda x, row, bias: (F.layer_norm(x, [6], row, bias), F.layer_norm(x, [4, 6])),
    "rms_norm": lambda x, row: (F.rms_norm(x, [6], row, 1e-6), F.rms_norm(x, [4, 6], eps=1e-3)),
    "group_norm": lambda x, channel, shift: (F.group_norm(x, 2, channel, shift), F.group_norm(x, 4)),
    "batch_norm": lambda image, channel, shift: F.batch_norm(image, None, None, channel, shift, training=True),
    "batch_norm_eval": lambda image, channel, shift: F.batch_norm(image, shift.detach(), channel.detach(), channel),
    "nll": lambda matrix, labels: [F.cross_entropy(matrix, labels, reduction=r) for r in ("none", "mean", "sum")],
    "nll_weighted": lambda matrix, labels, channel: F.nll_loss(matrix, labels, channel.detach()),
    "nll_2d": lambda image, index: F.nll_loss(image.contiguous(), index[:, None].expand(2, 3, 5)),
    "losses": lambda x, y: (F.mse_loss(x, y), F.smooth_l1_loss(x, y), F.binary_cross_entropy_with_logits(x, y)),
    "reshapes": lambda x: [v * 2 for v in (x.view(-1), x.permute(2, 0, 1).reshape(6, -1), x[:1].squeeze(), x.mT)],
    "slices": lambda x: [v * 2 for v in (x[1], x[:, -1], x[..., 1:5], x[..., ::4], x[:, -3:9:2], x[None, :, None])],
    "splits": lambda x: [v * 2 for v in (*x.split(4, 2), *x.split([1, 3], 1), *x.unbind(), *x.chunk(2))],
    "repeats": lambda row, x: (row.expand(2, 6) * 2, x.repeat(2, 1, 2, 1), x.flip(0, 2), x.roll(2, 1)),
    "cat": lambda x, y, row, empty: (torch.cat([x, y], 1), torch.stack([x, y], -1), torch.cat([row[None], empty])),
    "pad": lambda x: (F.pad(x, (1, 2)), F.pad(x, (-1, 2, 3, -2), value=1.5)),
    "max_pool": lambda image: (F.max_pool2d(image, 3, 2, 1), F.max_pool2d(image, 2, (1, 3), 1, (2, 1), ceil_mode=True)),
    # With padding, eager's gradient of a channels-last average is wrong on CUDA: pytorch/pytorch#188344.
    "avg_pool": lambda image, x: (F.avg_pool2d(image, 2), F.avg_pool2d(x, 3, 2, 1, True, count_include_pad=False)),
    "large_pool": lambda image, x: (F.max_pool2d(image, 8, 3, 4), F.avg_pool2d(x, 8, 1, 4, divisor_override=3)),
    "adaptive_pool": lambda image: [F.adaptive_avg_pool2d(image, size) for size in (1, (1, 5), (2, 3), 7)],
    "borders": lambda x: [F.pad(x, (2, 3, -1, 2), mode=mode) for mode in ("reflect", "replicate", "circular")],
    "circular": lambda x, image: [F.pad(x, (0, 6), "circular"), F.pad(image, (2, 0, 1, 3), "circular")],
    "embedding_rows": lambda x, index: [
        F.embedding(index * 3, table, padding, scale_grad_by_freq=scale)
        for table in (x.view(12, 6).repeat(500, 1), x.view(8, 9))
        for padding, scale in ((None, False), (3, False), (None, True))
    ],
    "tied_embedding": lambda x, index: F.embedding(index, table := x.view(12, 6) * 2) @ table.T,
    "scatters": lambda matrix, x, index: (
        matrix.scatter_add(0, index[:, :3], x[0, :2, :3]),
        matrix.scatter(1, index[:1].T, x[0, :1, :5].T),
        matrix.scatter(1, index.T, 2.5),
        matrix.scatter_reduce(1, index.T, x[0, :2, :5].T, "sum", include_self=False),
    ),
    "slices_by_index": lambda x, y, index: (
        x.index_add(2, index[0], y[..., 1:], alpha=2),
        x.index_copy(1, index[0, :1], y[:, :1]),
        x.index_fill(1, index[0] - 2, 7),
    ),
    "index_put": lambda x, y, row, index: (
        x.index_put([index], row, accumulate=True),
        x.index_put([index[0, :1], index[1, :1] - 3], y[:1, 0]),
        x[index, :, index + 1],
        x[:, index - 2],
    ),
    "scans": lambda x: (x.cumsum(0), x.cumsum(-1), x[0, 0, 0].cumsum(0), x.repeat(1, 1, 171).cumsum(2)),
    "unpooling": lambda image: (F.adaptive_max_pool2d(image, (2, 3)), F.max_pool2d(image, 8, 1, 4)),
    "nearest": lambda image: [
        F.interpolate(image, mode=mode, **size) for mode in ("nearest", "nearest-exact") for size in RESAMPLINGS
    ],
    "linear": lambda image: [
        F.interpolate(image, mode="bilinear", align_corners=aligned, **size)
        for aligned in (False, True)
        for size in RESAMPLINGS
    ],
    "bicubic": lambda image: F.interpolate(image, (4, 7), mode="bicubic"),
    "linear_to_the_same_size": lambda image: F.interpolate(image, scale_factor=1.1, mode="bilinear"),
    "planar_linear": lambda x: [
        F.interpolate(planes, scale_factor=factor, mode=mode)
        for planes, mode in ((x, "linear"), (x[None], "bilinear"), (x[None, None], "trilinear"))
        for factor in (1, 2, 3)
    ],
    "one_position_in_each_row": lambda matrix, index: (
        matrix.exp().scatter(1, index[:1].T, 2.5),
        matrix.exp().scatter_add(0, index[:1, :4], matrix[:1]),
        matrix.gather(1, index[:1].T),
    ),
    "norm_and_relu": lambda image, channel, shift: F.batch_norm(
        image, shift.detach().clone(), channel.detach().clone(), channel, shift, training=True
    ).relu(),
    "triangles": lambda x: (x.tril(), x.triu(1)),
}

FORWARD_ONLY = {
    "eye": lambda matrix: (matrix + torch.eye(5, 4, device=matrix.device), torch.eye(3, device=matrix.device) > 0),
    "power_of_two_scales": lambda x: x / (x.abs().amax(-1, True).view(torch.int32) >> 23 << 23).view(torch.float32),
    "bits_of_small_types": lambda x, small: (x.bfloat16().view(torch.int16), (-small).view(torch.uint8) + 1),
    "unary": lambda special: [op(special) for op in UNARY_OPS],
    "binary": lambda special: [op(special[:, None], special) for op in BINARY_OPS],
    "integers": lambda whole, small: [op(whole, small) for op in INTEGER_OPS] + [~whole, whole**2, whole.sin()],
    "promotion": lambda whole, small, mask, scalar: (whole * 0.5, small + scalar, mask + 1, whole.add(small, alpha=99)),
    "casts": lambda x: [x.to(t) for t in (torch.bool, torch.int8, torch.int64, torch.half, torch.double)],
    "layouts": lambda image: (image.contiguous(), image.clone(), image + 1, torch.zeros_like(image), image.float()),
    "fills": lambda x, scalar: (x.new_ones(2), torch.full_like(x, 3), x.clone().fill_(scalar), x.clone().zero_()),
    "ranges": lambda x: [torch.arange(*bounds, device=x.device) for bounds in ((5,), (9, 2, -3), (0.5, 2, 0.25))],
    "constants": lambda row: (row * torch.tensor(2.5), row[:2] + torch.tensor([1, 2], device=row.device)),
    "positions": lambda x: (x.argmax(), x.argmin(1, keepdim=True), *x.max(2), *x.min(0), x.max(), *x.aminmax()),
    "tests": lambda mask, whole: (mask.any(), mask.all(0), whole.any((0, 1)), mask.sum(), whole.count_nonzero(1)),
    "products": lambda x, small: (x.prod(1), small.prod(), small.sum(dtype=torch.int8), x.sum(0, dtype=torch.double)),
    "zero_dim": lambda scalar: (scalar.sum(0), scalar.softmax(0), scalar.expand(3) + 1, scalar.amax()),
    "nothing": lambda empty: (empty.sum(0), empty.softmax(0), empty.mean(1), F.pad(empty, (0, 0, 1, 1)), empty.exp()),
    "embedding": lambda matrix, index: (F.embedding(index, matrix), F.embedding(index[0, 0], matrix)),
    "gathers": lambda x, matrix, index: (matrix.gather(0, index.T), x.index_select(1, index[0])),
    "indexing": lambda x, index: (x[index], x[:, index - 2], x[index, index[0] - 3], x[index, :, index + 1]),
    "indices_with_axes_of_their_own": lambda x, index: (
        x[:, index[0, :, None] - 1, index[1] - 3],
        x[torch.arange(3, device=x.device)[:, None], index[0] - 1],
        x[:, :2][:, torch.arange(2, device=x.device)[:, None], index],
        x[:1][torch.arange(1, device=x.device)[:, None], index, index + 2],
        x[torch.arange(2, device=x.device)[:, None], index],
    ),
    "grid_sample": lambda image, x: F.grid_sample(image, x.view(2, 3, 6, 2), align_corners=False),
    "logsumexp": lambda special, whole, empty, scalar: (
        torch.stack(torch.meshgrid(special, special, indexing="ij")).logsumexp(0),
        whole.logsumexp((0, 2), keepdim=True),
        empty.logsumexp(0),
        scalar.logsumexp(0),
    ),
    "masks": lambda x, row, mask, scalar: (
        x[0].index_put([mask], scalar),
        x.index_put([mask[:3, :4]], row, accumulate=True),
    ),
    "integer_scans": lambda whole, mask, channel: (
        whole.cumsum(1),
        mask.cumsum(1),
        whole.cumprod(2),
        channel.cumprod(0),
    ),
    "masked_scatter": lambda x, y, mask: x.masked_scatter(mask, y.mT),
    "decimals": lambda x: (x.round(decimals=2), (x * 100).round(decimals=-1)),
    "larger_source": lambda matrix, x, index: matrix.scatter_add(0, index[:, :3], x[0]),
    "narrow_scatter": lambda small, mask, index: (
        small.index_add(0, index[0], small[1:] * 60),
        mask.index_put([index[0]], mask[3], accumulate=True),
    ),
    "assignment": lambda x, y, row: (x.slice_scatter(y[:, :2], 1, 1, None, 2), x.select_scatter(y[0], 0, -1)),
    "resampling": lambda image: (
        F.interpolate(image, scale_factor=2),
        F.interpolate(image, (5, 4), mode="bilinear"),
        *(F.interpolate(image.contiguous(), mode="bicubic", align_corners=True, **size) for size in RESAMPLINGS),
        *(F.interpolate(image, mode="bicubic", **size) for size in RESAMPLINGS),
    ),
    "pooled_positions": lambda special: [
        pool(
            torch.stack([special, special.roll(3), special[2].expand(8), special[2].expand(8), special])[None],
            size,
            return_indices=True,
        )
        for pool, size in ((F.max_pool2d, 2), (F.adaptive_max_pool2d, (4, 3)))
    ],
    "running_statistics": with_running_statistics,
    "lists": lambda x, row, scalar: (
        torch._foreach_add([x, row], [x, row], alpha=2),
        torch._foreach_mul([x, row], [2.0, 3.0]),
        torch._foreach_div([x, row], scalar),
        torch._foreach_pow(2.0, [x, row]),
        torch._foreach_addcmul([x, row], [x, row], [x, row], [0.5, 2]),
        torch._foreach_clamp_min([x, row], 0),
        torch._foreach_norm([x, row], 1),
        torch._foreach_exp([x, row]),
    ),
}


@pytest.mark.parametrize("name", [*WITH_GRADIENTS, *FORWARD_ONLY])
def test_forward(name, device):
    fn = (WITH_GRADIENTS | FORWARD_ONLY)[name]
    assert_matches_eager(fn, *operands(fn, device), **unfused(device))


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_backward(name, device):
    fn = WITH_GRADIENTS[name]
    assert_gradients_match(fn, *operands(fn, device), **unfused(device))


def test_a_narrow_quotient_is_rounded_before_it_is_truncated(device):
    a, b = (torch.tensor([number] * 2, dtype=torch.bfloat16, device=device) for number in (1.0, 0.1))
    quotient = assert_matches_eager(lambda a, b: torch.div(a, b, rounding_mode="trunc"), a, b)
    assert quotient.tolist() == [10, 10]


def test_the_rms_norm_that_only_gpus_reach(device):
    def fused(grad, x, weight):
        y, rstd = aten._fused_rms_norm(x, [6], weight, 1e-6)
        return y, *aten._fused_rms_norm_backward(grad, x, [6], rstd, weight, [True, True])

    grad, x, weight = operands(lambda x, y, row: None, device)
    actual = compile_with_fuser(fused, **unfused(device))(grad, x, weight)
    y = F.rms_norm(x.requires_grad_(), [6], weight.requires_grad_(), 1e-6)
    torch.testing.assert_close(actual, (y, *torch.autograd.grad(y, (x, weight), grad)))


@pytest.mark.parametrize("name", ["gelu", "activations", "softmax", "layer_norm", "ternary", "vector_norm"])
def test_narrow_floats_are_rounded_once(name, device):
    fn = WITH_GRADIENTS[name]
    args = [operand.bfloat16() for operand in operands(fn, device)]

    def in_float32(*narrow):
        return [result.bfloat16() for result in fn(*(operand.float() for operand in narrow))]

    assert_call_matches(compile_with_fuser(fn, **unfused(device)), in_float32, args)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_wide_cat_is_one_kernel(dynamic, device):
    def fn(parts):
        return torch.cat([part.relu() for part in parts], 1) + 1

    compiled = compile_with_fuser(fn, dynamic=dynamic)
    for batch in (4, 5):
        assert_call_matches(compiled, fn, ([torch.randn(batch, 1 + n % 3, 8, device=device) for n in range(40)],))
    assert [len(program.kernels) for program in fuser.programs()] == [1] * (1 if dynamic else 2)


@pytest.mark.parametrize(("shape", "dim"), [((70001,), 0), ((2, 9000, 9), 1)])
def test_few_long_scans_are_cut_into_chunks(shape, dim, device):
    x = torch.randint(-9, 9, shape, device=device)
    assert_matches_eager(lambda x: (x.cumsum(dim), (x | 1).cumprod(dim)), x)
    assert len(fuser.programs()[0].kernels) > 1


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_division_by_a_number_has_eagers_bits(dtype, device):
    def fn(x):
        return x / 15, x / 0.7, x / 1e-40

    x = torch.randn(10000, device=device, dtype=dtype)
    assert_call_matches(compile_with_fuser(fn), fn, (x,), rtol=0, atol=0)


def awkward_rows(length):
    huge = torch.finfo(torch.float32)
    rows = torch.randn(12, length)
    rows[0], rows[1], rows[2] = 0.1, huge.min, 1e30
    rows[3] = 0
    rows[3, 0] = 1000
    rows[4] += 1e4
    rows[5, 0], rows[6, -1], rows[7, 1] = math.inf, -math.inf, math.nan
    rows[8, 0], rows[8, -1] = math.inf, -math.inf
    rows[9, 0] = huge.min
    rows[10, 0], rows[10, 1] = math.inf, huge.min
    rows[11], rows[11, 0] = huge.min, huge.max
    return rows


@pytest.mark.parametrize("length", [3, 96, 5001])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_mean_that_comes_from_a_variances_state_is_as_good_as_a_sums(length, dim, device):
    x = awkward_rows(length).to(device)
    x = x if dim == 1 else x.t().contiguous()
    mean, variance = compile_with_fuser(lambda x: (x.mean(dim), x.var(dim)))(x)
    assert "Sum<" not in "".join(kernel.source for kernel in fuser.programs()[0].kernels)
    torch.testing.assert_close(mean, x.double().mean(dim).float(), equal_nan=True, rtol=1e-6, atol=0)
    assert variance[:3].tolist() == [0, 0, 0]
    torch.testing.assert_close(variance[3:9], x.double().var(dim).float()[3:9], equal_nan=True, rtol=1e-3, atol=0)
