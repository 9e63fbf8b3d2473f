"""Small programs of the kinds that fusion compilers have got wrong in public bug reports.

A builder takes a device and returns (function, one argument tuple for each call).
"""

from collections import namedtuple

import torch
import torch.nn.functional as F

Case = namedtuple("Case", "build dynamic gpu_only holds tolerance")
CASES = {}
INF, NAN = float("inf"), float("nan")


def case(dynamic=False, gpu_only=False, holds=None, **tolerance):
    """Register a builder. `holds` replaces the comparison with eager, for random results."""

    def register(build):
        CASES[build.__name__] = Case(build, dynamic, gpu_only, holds, tolerance)
        return build

    return register


# Extents of 0 and 1, and expanded inputs


@case()
def pad_of_expanded_empty(d):
    x = torch.empty(0, dtype=torch.float64, device=d).as_strided((2, 0, 3), (0, 0, 0))
    return (lambda x: F.pad(x, (0, 0, 1, 1, 1, 0), value=-3.7)), [(x,)]


@case()
def statistics_of_nothing(d):
    return (lambda x: (*torch.var_mean(x, 1), x.sum(1), x.prod(1))), [(torch.empty(3, 0, device=d),)]


@case()
def sum_over_expanded(d):
    return (lambda x: (x + 1).sum(0)), [(torch.tensor(2.5, device=d).expand(2, 3),)]


@case()
def trimmed_to_one_then_broadcast(d):
    return (lambda a, b: F.pad(a, (0, -1)) * b), [(torch.randn(2, device=d), torch.randn(3, device=d))]


@case()
def sliced_to_one_then_summed(d):
    return (lambda x: x.view(4, 32, 2)[..., 1:2].sum(-1)), [(torch.randn(4, 64, device=d),)]


@case(dynamic=True)
def slice_past_the_end(d):
    return (lambda x: x[2:7] * 2), [(torch.randn(n, 3, device=d),) for n in (9, 5, 3, 2, 0)]


@case(dynamic=True)
def extent_is_one_on_some_calls(d):
    calls = [(torch.randn(n, device=d), torch.randn(8, device=d)) for n in (8, 4, 8)]
    return (lambda a, b: a.view(-1, 4) * b.view(-1, 4)), calls


# Mutation and aliasing


@case()
def overwritten_by_own_transpose(d):
    def fn(x):
        x.copy_(x.transpose(1, 2) * 1.0)
        return x.sum(0).sign()

    return fn, [(torch.rand(80000 if d == "cuda" else 300, 5, 5, device=d),)]


@case()
def source_updated_after_copy(d):
    def fn(target, source):
        target[:] = source
        source += 1
        return target * 2

    return fn, [(torch.zeros(5000, device=d), torch.randn(5000, device=d))]


@case()
def scalar_updated_and_read_by_all(d):
    def fn(count, x):
        count += 1
        return x * count

    return fn, [(torch.tensor(3.0, device=d), torch.randn(1 << (22 if d == "cuda" else 14), device=d))]


@case()
def inputs_overlap_on_the_second_call(d):
    def fn(a, b):
        a.add_(1)
        return b * 2

    base = torch.zeros(5, device=d)
    return fn, [(torch.zeros(4, device=d), torch.zeros(4, device=d)), (base[:4], base[1:])]


@case()
def identity_makes_a_new_tensor(d):
    return (lambda x: (x + 0, x * 1, x.view(-1))), [(torch.randn(4, 5, device=d),)]


# Layout


@case()
def misaligned_on_the_second_call(d):
    base = torch.randn(4100, device=d)
    return (lambda x: x.relu() + 1), [(base[:4096],), (base[1:4097],)]


@case()
def channels_last_stays_channels_last(d):
    x = torch.randn(2, 12, 5, 7, device=d).contiguous(memory_format=torch.channels_last)
    return (lambda x, b: (x + b[:, None, None]).relu()), [(x, torch.randn(12, device=d))]


@case(gpu_only=True)
def more_elements_than_32_bits_count(d):
    x = torch.zeros((1 << 31) + 4099, dtype=torch.int8, device=d)
    x[-7:] = 5
    return (lambda x: ((x + 1).sum(), x.argmax())), [(x,)]


# Integers


@case()
def index_arithmetic_keeps_64_bits(d):
    return (lambda x: x + torch.arange(9, device=x.device) * 1_500_000_000), [
        (torch.ones(9, dtype=torch.int64, device=d),)
    ]


@case()
def division_of_negatives(d):
    def fn(a, b):
        return a // b, a % b, torch.div(a, b, rounding_mode="trunc"), torch.fmod(a, b)

    a = torch.tensor([-7, 7, -7, 7, 0, -(1 << 31)], dtype=torch.int32, device=d)
    return fn, [(a, torch.tensor([2, -2, -2, 2, -3, 3], dtype=torch.int32, device=d))]


@case()
def narrow_integers_wrap(d):
    return (lambda x: (x.any(0) * 200 + 100).float()), [(torch.ones(3, 4, dtype=torch.uint8, device=d),)]


# Floating point


@case()
def argmax_takes_the_first_tie_or_nan(d):
    x = torch.zeros(3, 3000, device=d)
    x[0, [70, 2900]], x[1, [5, 1500, 2999]] = 4.0, torch.tensor([9.0, NAN, NAN], device=d)
    return (lambda x: (x.argmax(1), x.argmin(1), x.amax(1))), [(x,)]


@case()
def nan_and_infinity_pass_through(d):
    x = torch.tensor([NAN, INF, -INF, 0.0, 1.0], device=d)
    return (lambda x, y: (torch.maximum(x, y), x.clamp(-1, 1), x.relu(), x * 0, x - x)), [(x, x.flip(0))]


@case(holds=lambda p: torch.allclose(p.sum(-1), torch.ones_like(p[:, 0])))
def softmax_of_huge_products(d):
    return (lambda x: (x.sin() * 1e14).softmax(-1)), [(torch.randn(8, 3000, device=d),)]


@case(rtol=5e-3, atol=0)
def variance_far_from_zero(d):
    return (lambda x: x.var(1)), [(torch.randn(4, 6000, device=d) + 1e5,)]


@case(rtol=0, atol=0)
def explicit_rounding_is_kept(d):
    return (lambda x: x.half().float() - x), [(torch.randn(1000, device=d) * 100,)]


@case(dynamic=True)
def float_argument_changes(d):
    return (lambda x, top: (x * top).clamp(max=top)), [(torch.randn(64, device=d), top) for top in (0.5, 2.0, -1.0)]


@case(holds=lambda y: (y == y[:, :1]).all() and 0.4 < (y == 0).float().mean() < 0.6)
def one_dropout_mask_for_all_readers(d):
    return (lambda a, b: F.dropout(a, 0.5)[:, None] * b), [(torch.ones(2000, device=d), torch.ones(2000, 33, device=d))]


# Graph structure


@case()
def six_hundred_tensors_in_one_list(d):
    lists = [[torch.randn(1 + k % 37, device=d) for k in range(600)] for _ in range(2)]
    return (lambda a, b: torch._foreach_add(a, b, alpha=0.5)), [tuple(lists)]


@case(rtol=2e-3, atol=2e-3)
def reductions_on_two_axes_feed_each_other(d):
    def fn(x):
        rows = x - x.mean(2, keepdim=True)
        var, mean = torch.var_mean(rows, 0, correction=0)
        return rows * var + mean

    return fn, [(torch.randn(2, 1, 2, device=d).half(),)]


@case()
def every_value_used_twice(d):
    def fn(a):
        for _ in range(32):
            a = a.sin() + a.cos()
        return a

    return fn, [(torch.randn(100, device=d),)]
