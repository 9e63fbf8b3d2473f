"""Complex arithmetic between real tensors is generated. Any other is left to PyTorch."""

import math

import pytest
import torch
from torch import view_as_complex as join
from torch import view_as_real as pairs

import fuser
from checks import (
    assert_call_matches,
    assert_gradients_match,
    assert_matches_eager,
    compile_with_fuser,
    fallbacks,
    gpu_kernels,
)


def rotate(x, turns):
    z = join(x.float().unflatten(-1, (-1, 2)))
    return pairs(z * turns[: x.size(1), None]).flatten(3).type_as(x)


def complex_normal(device, *shape):
    return torch.randn(shape, dtype=torch.complex64, device=device)


def test_a_rotary_embedding_is_one_kernel(device):
    x = torch.randn(2, 5, 3, 16, dtype=torch.bfloat16, device=device)
    assert_matches_eager(rotate, x, complex_normal(device, 9, 8))
    assert len(gpu_kernels(fuser.programs()[0])) == 1


def test_a_rotary_embedding_of_any_length(device):
    compiled, turns = compile_with_fuser(rotate, dynamic=True), complex_normal(device, 9, 8)
    for length in (5, 7):
        assert_call_matches(compiled, rotate, (torch.randn(2, length, 3, 16, device=device), turns))
    assert len(fuser.programs()) == 1 and not fallbacks()


def test_a_rotated_key_goes_into_its_cache(device):
    def fn(cache, x, turns):
        cache[:, 2:7] = rotate(x, turns)

    cache, x = torch.randn(2, 40, 3, 16, device=device), torch.randn(2, 5, 3, 16, device=device)
    assert_matches_eager(fn, cache, x, complex_normal(device, 9, 8))


def test_a_complex_input_that_is_also_written_keeps_its_old_values(device):
    def fn(x, z):
        x.copy_(pairs(z.flip(0) * 2))

    def run(function):
        x = torch.arange(600.0, device=device).view(300, 2)
        function(x, join(x + 1))
        function(x, join(x))
        return x

    assert run(compile_with_fuser(fn)).equal(run(fn))


PROGRAMS = {
    "transposed": lambda x, z: pairs(join(x).t() * z.t()),
    "conjugate": lambda x, z: pairs(join(x) * z.conj()),
    "sums": lambda x, z: pairs((join(x) + z - x[..., 0]).sum(0) + (1 - 2j)),
    "numbers": lambda x, z: pairs(-z * 0.5j + join(x) * 3),
    "real factor": lambda x, z: pairs(x[:, :1, 0] * z),
    "polar": lambda x, z: pairs(torch.polar(x[..., 0].abs(), x[..., 1]) * z),
    "wider": lambda x, z: pairs(join(x.double()) * z),
    "pieces": lambda x, z: pairs(join(x) * torch.cat([part[:1].expand(4, -1) for part in z.split([2, 4], 1)], 1)),
    "positions": lambda x, z: pairs(join(x) * z[torch.arange(4, device=x.device) // 2]),
    "twice": lambda x, z: (lambda w: (pairs(w), pairs(w)[1:], pairs(w * w)))(join(x) * z),
    "input": lambda x, z: (pairs(z) + x, pairs(z)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values(device, name):
    assert_matches_eager(PROGRAMS[name], torch.randn(4, 6, 2, device=device), complex_normal(device, 4, 6))


@pytest.mark.parametrize("name", ["transposed", "conjugate", "pieces", "positions"])
def test_gradients(device, name):
    z = complex_normal(device, 4, 6).to(torch.complex128)
    assert_gradients_match(PROGRAMS[name], torch.randn(4, 6, 2, device=device), z)


def test_gradients_of_both_factors(device):
    x, y = torch.randn(4, 6, 2, device=device), torch.randn(6, 2, device=device)
    assert_gradients_match(lambda x, y: pairs(join(x) * join(y)), x, y)


def test_equal_results_have_memory_of_their_own_in_training(device):
    def fn(x, z):
        return pairs(join(x) * z), pairs(join(x) * z)

    x = torch.randn(4, 6, 2, device=device, requires_grad=True)
    one, other = compile_with_fuser(fn)(x, complex_normal(device, 4, 6))
    assert one.equal(other) and one.data_ptr() != other.data_ptr()


def test_an_infinity_spreads_as_in_eager(device):
    x = torch.tensor([[math.inf, 1], [2, -math.inf], [math.nan, 0], [1, 2]], device=device)
    for fn in (lambda x: pairs(join(x) * 2), lambda x: pairs(join(x) + join(x.flip(0)))):
        assert_matches_eager(fn, x)


LEFT = {
    "a complex result": lambda x, z: join(x * 2) * z,
    "an operator without a formula": lambda x, z: pairs((join(x * 2) * z).exp()),
    "a part of a result": lambda x, z: pairs((join(x * 2) * z)[:, ::2]),
    "a view of an input": lambda x, z: (x * 2, z.t()),
}


@pytest.mark.parametrize("name", LEFT)
@pytest.mark.parametrize("conjugate", [False, True])
def test_what_is_left_to_pytorch(device, name, conjugate):
    z = complex_normal(device, 4, 6)
    args = torch.randn(4, 6, 2, device=device), z.conj() if conjugate else z
    assert_call_matches(compile_with_fuser(LEFT[name]), LEFT[name], args)
    assert fallbacks() and len(gpu_kernels(fuser.programs()[0])) == 1


def test_an_input_with_its_conjugate_bit(device):
    x, z = torch.randn(4, 6, 2, device=device), complex_normal(device, 4, 6).conj()
    fn = PROGRAMS["transposed"]
    torch.testing.assert_close(compile_with_fuser(fn)(x, z), fn(x, z))


def test_a_saved_view_of_a_complex_input_leaves_the_forward_graph_generated(device):
    def fn(x, z):
        return torch.fft.irfft(torch.fft.rfft(x.sin()) * z[:4]).cos()

    x, z = torch.randn(6, device=device, requires_grad=True), complex_normal(device, 9)
    torch.testing.assert_close(*(torch.autograd.grad(f(x, z).sum(), x) for f in (compile_with_fuser(fn), fn)))
    assert all(map(gpu_kernels, fuser.programs()))
