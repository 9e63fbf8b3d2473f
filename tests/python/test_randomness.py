import math

import pytest
import torch
import torch.nn.functional as F
from torch import distributions

import fuser
from checks import compile_with_fuser, fallbacks, gpu_kernels

DRAWS = 20_000


def test_distributions(device):
    def draw(x):
        return (
            torch.rand_like(x),
            torch.rand(x.shape, dtype=torch.float64, device=x.device),
            x.clone().uniform_(-2, 3),
            torch.randn_like(x),
            x.clone().normal_(1, 2),
            torch.normal(x + 1, 2),
            x.clone().exponential_(2),
            torch.randint(-500, 500, x.shape, device=x.device),
            torch.randint_like(x, 1000),
            torch.randint_like(x, 2**16),
            torch.randint(-(2**31), 2**31, x.shape, device=x.device),
        )

    unit, wide = distributions.Uniform(0, 1), distributions.Normal(1, 2)
    laws = [unit, unit, distributions.Uniform(-2, 3), distributions.Normal(0, 1), wide, wide]
    laws += [distributions.Exponential(2), distributions.Uniform(-500, 500), distributions.Uniform(0, 1000)]
    laws += [distributions.Uniform(0, 2**16), distributions.Uniform(-(2**31), 2**31)]
    samples = torch.stack([t.double().cpu() for t in compile_with_fuser(draw)(torch.zeros(DRAWS, device=device))])
    assert not fallbacks()
    for sample, law in zip(samples, laws, strict=True):
        # Kolmogorov's distance passes this once in a million trials.
        distance = (law.cdf(sample.sort().values) - torch.arange(DRAWS) / DRAWS).abs().max()
        assert distance < 2.7 / math.sqrt(DRAWS)
    neighbours = torch.cat([samples, samples.roll(1, 1)])
    assert (neighbours.corrcoef() - torch.eye(len(neighbours))).abs().max() < 5 / math.sqrt(DRAWS)


def test_narrow_floats_stay_below_one(device):
    drawn = compile_with_fuser(lambda x: torch.rand_like(x))(torch.empty(DRAWS, dtype=torch.bfloat16, device=device))
    assert drawn.min() >= 0
    assert 0.99 < drawn.max() < 1


def test_bernoulli(device):
    def draw(p):
        return p.bernoulli(), torch.empty_like(p).bernoulli_(0.25), torch.empty_like(p).bernoulli_(p)

    p = torch.tensor([[0], [0.7], [1]], device=device).repeat(1, DRAWS)
    shares = torch.stack(compile_with_fuser(draw)(p)).mean(2).cpu()
    torch.testing.assert_close(shares, torch.tensor([[0, 0.7, 1], [0.25] * 3, [0, 0.7, 1]]), rtol=0.06, atol=0)
    assert not fallbacks()


def test_a_seed_repeats_the_numbers_and_each_call_has_new_ones(device):
    compiled, x = compile_with_fuser(lambda x: torch.rand_like(x)), torch.empty(100, device=device)

    def two_calls():
        torch.manual_seed(3)
        return torch.stack([compiled(x), compiled(x)])

    drawn = two_calls()
    assert drawn.equal(two_calls())
    assert drawn.unique().numel() == 200


@pytest.mark.parametrize("dynamic", [False, True])
def test_dropout_and_its_gradient_use_one_mask(dynamic, device):
    x = torch.rand(100, 200, device=device).add(1).t().requires_grad_()
    y = compile_with_fuser(lambda x: F.dropout(x * 2, 0.25), dynamic=dynamic)(x)
    y.sum().backward()
    assert abs(y.count_nonzero() / y.numel() - 0.75) < 0.015
    torch.testing.assert_close(x.grad, (y != 0) * (2 / 0.75))
    torch.testing.assert_close(y, x * x.grad)
    assert [len(gpu_kernels(program)) for program in fuser.programs()] == [1, 1]
    assert not fallbacks()


@pytest.mark.parametrize("p", [0.001, 0.1, 0.5])
def test_neighbours_in_a_narrow_dropout_are_independent(p, device):
    x = torch.ones(501, 399, dtype=torch.bfloat16, device=device)
    dropped = compile_with_fuser(lambda x: F.dropout(x, p))(x).flatten() == 0
    both = dropped[1:] & dropped[:-1]
    for events, chance in ((dropped[::2], p), (dropped[1::2], p), (both[::2], p * p), (both[1::2], p * p)):
        expected = chance * len(events)
        assert abs(events.sum().item() - expected) < 5 * expected**0.5 + 1


def test_equal_calls_in_training_draw_different_numbers(device):
    x = torch.ones(100, device=device, requires_grad=True)
    y = compile_with_fuser(lambda x: x * (torch.randn_like(x) - torch.randn_like(x)))(x)
    assert y.count_nonzero() == 100


def test_fallback_random_gives_eagers_numbers(device):
    def fn(x):
        return torch.rand_like(x) * 2 - torch.randn_like(x) + torch.rand_like(x)

    x, results = torch.empty(100, device=device), []
    for function in (compile_with_fuser(fn, options={"fallback_random": True}), fn):
        torch.manual_seed(3)
        results.append(function(x))
    torch.testing.assert_close(*results)


@pytest.mark.gpu
def test_each_replay_of_a_cuda_graph_has_new_numbers():
    compiled, x = compile_with_fuser(lambda x: torch.rand_like(x)), torch.empty(100, device="cuda")
    compiled(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        drawn = compiled(x)
    graph.replay()
    first = drawn.clone()
    graph.replay()
    assert not (first == drawn).any()
