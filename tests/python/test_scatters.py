"""Generated scatters and scans. test_operators.py has the meaning of each operator."""

import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import assert_call_matches, assert_matches_eager, compile_with_fuser


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def add_rows(table, index, rows):
    return table.index_add(0, index, rows)


def rows_to_add(device):
    return torch.randn(9, 40, device=device), torch.randint(9, (30,), device=device), torch.randn(30, 40, device=device)


def test_atomics_where_eager_has_them(device):
    assert_matches_eager(add_rows, *rows_to_add(device))
    assert "any_order" in fuser.programs()[0].ir


def test_no_atomics_under_deterministic_algorithms(device, deterministic):
    assert_matches_eager(add_rows, *rows_to_add(device))
    assert "any_order" not in fuser.programs()[0].ir


def test_no_atomics_in_an_embeddings_gradient(device):
    table, index, rows = rows_to_add(device)
    table = table.repeat(500, 1)
    gradients = [
        torch.autograd.grad(embed(index, table.requires_grad_()), table, rows)
        for embed in (compile_with_fuser(lambda *args: F.embedding(*args)), F.embedding)
    ]
    torch.testing.assert_close(*gradients)
    assert "scatter_add" in fuser.programs()[1].ir
    assert "any_order" not in fuser.programs()[1].ir


@pytest.mark.parametrize("padding", [None, 3])
def test_a_long_narrow_table_has_no_float32_gradient_in_memory(device, padding):
    table = torch.zeros(12000, 256, dtype=torch.bfloat16, device=device, requires_grad=True)
    index = torch.tensor([[11999, 3, 0, 3], [7, 0, 3, 11999]], device=device)
    rows = torch.randn(2, 4, 256, dtype=torch.bfloat16, device=device)
    compile_with_fuser(lambda table: F.embedding(index, table, padding))(table).backward(rows)
    wide = table.detach().float().requires_grad_()
    F.embedding(index, wide, padding).backward(rows.float())
    assert table.grad.equal(wide.grad.bfloat16())
    assert sum(kernel.bytes for kernel in fuser.programs()[1].kernels) < 1.1 * table.nbytes


def test_the_gradient_of_a_small_table_with_many_positions_is_a_sum(device):
    table, index = torch.randn(32, 2, device=device, requires_grad=True), torch.arange(2048, device=device) % 32
    compile_with_fuser(lambda *args: F.embedding(*args))(index, table).sum().backward()
    assert table.grad.eq(64).all()
    assert "scatter" not in fuser.programs()[1].ir


@pytest.mark.parametrize("position", [(3, 0), (0, 4), (0, -5)])
def test_an_index_out_of_range_is_an_error(position, device):
    if device == "cuda":
        pytest.skip("a failed assertion ends the process's use of the GPU, as in eager")
    put = compile_with_fuser(lambda x, row, column: x.index_put([row, column], x[0, :1]))
    with pytest.raises(fuser.InputError, match="out of range"):
        put(torch.zeros(3, 4), *(torch.tensor([0, number]) for number in position))


@pytest.mark.parametrize(("width", "position"), [(4, -1), (4, 4), (1, 1)])
def test_one_position_in_each_row_is_pointwise_and_still_checked(width, position, device):
    if device == "cuda":
        pytest.skip("a failed assertion ends the process's use of the GPU, as in eager")
    put = compile_with_fuser(lambda x, index: x.exp().scatter(1, index, 0))
    with pytest.raises(fuser.InputError, match="out of range"):
        put(torch.zeros(2, width), torch.tensor([[0], [position]]))
    assert ("= scatter(" in fuser.programs()[0].ir) == (width == 1)


def test_a_cumulative_sum_over_lengths_that_change(device):
    compiled = compile_with_fuser(lambda x: x.cumsum(1), dynamic=True)
    for length in (5, 3000):
        x = torch.randint(9, (2, length), device=device)
        torch.testing.assert_close(compiled(x), x.cumsum(1))
    assert [program.fallbacks for program in fuser.programs()] == [[]]


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_norm_and_its_scales_go_into_a_cache_in_one_kernel(dynamic, device):
    def fn(cache, scales, places, x):
        x = F.rms_norm(x, x.shape[-1:])
        scales[places] = scale = x.abs().amax(-1, keepdim=True)
        cache[places] = x / scale

    cache, scales, x = (torch.randn(shape, device=device) for shape in ((50, 4, 64), (50, 4, 1), (3, 4, 64)))
    places = torch.tensor([7, -1, 0], device=device)
    assert_call_matches(compile_with_fuser(fn, dynamic=dynamic), fn, (cache, scales, places, x))
    (kernel,) = fuser.programs()[0].kernels
    assert kernel.bytes < 2.1 * x.nbytes


UPDATES = {
    "index_copy": lambda cache, places, new, step: cache.index_copy_(1, places, new),
    "index_add": lambda cache, places, new, step: cache.index_add_(1, places, new),
    "positions": lambda cache, places, new, step: cache.__setitem__((slice(None), places), new),
    "slice": lambda cache, places, new, step: cache[:, step : step + 4 : 2].copy_(new),
    "last": lambda cache, places, new, step: cache[:, -2:].copy_(new),
    "select": lambda cache, places, new, step: cache[:, -step].copy_(new[:, 0]),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_of_a_cache_writes_only_what_is_new(name, dynamic, device):
    def fn(cache, places, new, step):
        UPDATES[name](cache, places, new * 2, step)
        return new @ cache.transpose(1, 2)

    compiled, cache = compile_with_fuser(fn, dynamic=dynamic), torch.randn(3, 200, 8, device=device)
    for step in (5, 9)[: 1 + dynamic]:
        places = torch.tensor([step, 77], device=device)
        assert_call_matches(compiled, fn, (cache, places, torch.randn(3, 2, 8, device=device), step))
    program = fuser.programs()[-1]
    assert not program.fallbacks
    assert sum(kernel.bytes for kernel in program.kernels) < cache.nbytes / 8
