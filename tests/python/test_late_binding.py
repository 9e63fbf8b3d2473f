import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import assert_call_matches, compile_with_fuser


def test_the_cache_log_says_what_made_a_specialization(device, log):
    def fn(x):
        return x * 2

    compiled = compile_with_fuser(fn, dynamic=True)
    memory = torch.randn(4096, device=device)
    compiled(memory[:64].detach())
    read = log("cache")
    compiled(memory[:128].detach())
    assert read() == ""
    torch.testing.assert_close(compiled(memory[1:129].detach()), memory[1:129] * 2)
    assert "x has another alignment" in read()
    compiled(memory.detach())
    assert "does not serve: it needs" in read()


def test_strides_with_gaps_share_a_specialization(device, log):
    def fn(x):
        return x.softmax(-1)

    compiled = compile_with_fuser(fn, dynamic=True)
    compiled(torch.randn(5, 72, device=device)[:, :16].detach())
    read = log("cache")
    x = torch.randn(6, 88, device=device)[:, :16].detach()
    torch.testing.assert_close(compiled(x), fn(x))
    assert read() == ""


@pytest.mark.parametrize("numbers", [(3, 5000, -7, 2), (0.5, 2.0, -1.25, 0.0)])
def test_a_scalar_argument_compiles_no_kernel(numbers, device, log):
    def fn(x, number):
        return x * number

    compiled = compile_with_fuser(fn, dynamic=True)
    compiled(torch.randn(9, device=device), numbers[0])
    read = log("cache")
    for number in numbers:
        assert_call_matches(compiled, fn, [torch.randn(9, device=device), number])
    assert read() == ""


@pytest.mark.parametrize("dynamic", [True, None])
def test_extents_of_zero_and_one_in_channels_last(dynamic, device):
    def fn(x, y):
        return (x + y).sum((2, 3)), F.pad(x, (1, -1)) * 2

    compiled = compile_with_fuser(fn, dynamic=dynamic)
    for batch, channels in ((2, 3), (4, 5), (1, 5), (0, 5), (4, 1)):
        x = torch.randn(batch, channels, 6, 7, device=device).contiguous(memory_format=torch.channels_last)
        y = torch.randn(1, channels, 1, 1, device=device).expand(batch, -1, -1, -1)
        torch.testing.assert_close(compiled(x, y), fn(x, y))


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize("calls_pytorch", [False, True])
def test_nothing_keeps_a_tensor_alive(needs_gradient, calls_pytorch, device):
    def fn(x, step):
        y = (x * step).softmax(0)
        return y.cumsum(0).sin() if calls_pytorch else y

    compiled = compile_with_fuser(fn, dynamic=True)
    for rows in (5, 6, 300):
        tensors = [torch.randn(rows, 7, device=device, requires_grad=needs_gradient), torch.tensor(2.0)]
        tensors.append(compiled(*tensors))
        if needs_gradient:
            tensors.append(torch.ones(rows, 7, device=device))
            tensors += torch.autograd.grad(tensors[2], tensors[0], tensors[3])
        references = [weakref.ref(tensor) for tensor in tensors]
        references += [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
        del tensors
        gc.collect()
        assert not any(reference() is not None for reference in references)
    assert fuser.programs()


def test_a_second_process_compiles_nothing(device, tmp_path):
    script = f"import torch; torch.compile(lambda x: x.softmax(0), backend='fuser')(torch.ones(9, device='{device}'))"
    environment = os.environ | {"FUSER_CACHE_DIR": str(tmp_path / "cache"), "FUSER_LOGS": "cache"}
    cold, warm = (
        subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert "was compiled" in cold.stderr
    assert "was compiled" not in warm.stderr
    assert "came from the cache on disk" in warm.stderr


def test_sixteen_threads_on_their_own_streams(device):
    def fn(x):
        return x - x.sum()  # its partial sums are scratch memory

    size = 1 << (22 if device == "cuda" else 14)
    options = {} if device == "cuda" else {"gpu": "tiny"}
    compiled = compile_with_fuser(fn, fullgraph=False, options=options)
    compiled(torch.ones(size, dtype=torch.int64, device=device))

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            x = torch.full((size,), number, device=device)
            results = [compiled(x) for _ in range(20 if device == "cuda" else 2)]
            return all(result.eq(number - number * size).all() for result in results)

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(16)))
