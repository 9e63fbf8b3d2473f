import gc
import os
import sys
import weakref

import pytest
import torch

import fuser
from checks import compile_with_fuser
from fuser import backend


def test_a_saved_tensor_is_freed_at_its_last_use(device):
    watched, alive = [], []

    @torch.library.custom_op("fuser_tests::probe", mutates_args=())
    def probe(x: torch.Tensor) -> torch.Tensor:
        alive.append([reference() is not None for reference in watched])
        return x.clone()

    probe.register_fake(torch.empty_like)
    probe.register_autograd(lambda _, gradient: probe(gradient))

    def watch(tensor):
        watched.append(weakref.ref(tensor.untyped_storage()))
        return tensor

    x = torch.randn(8, 8, device=device, requires_grad=True)
    compiled = compile_with_fuser(lambda x: (y := probe(x)).mm(y).sin().sum())
    with torch.autograd.graph.saved_tensors_hooks(watch, lambda tensor: tensor):
        loss = compiled(x)
    loss.backward()
    assert alive[-1] == [False, False]


@pytest.mark.parametrize("holder", [None, "tensor", "view", "storage", "graph"])
def test_a_gradient_takes_the_memory_of_a_saved_tensor_that_no_one_holds(holder, device):
    def fn(x, weight):
        return (x @ weight).sin()

    def watch(tensor):
        if tensor.shape == (512, 512):
            addresses.append(tensor.data_ptr())
            views = {"tensor": tensor, "view": tensor[:], "storage": tensor.untyped_storage()}
            held.append(views.get(holder))
        return tensor

    addresses, held = [], []
    x, weight = torch.randn(512, 2, device=device, requires_grad=True), torch.randn(2, 512, device=device)
    seed = torch.randn(512, 512, device=device)
    with torch.autograd.graph.saved_tensors_hooks(watch, lambda tensor: tensor):
        output = compile_with_fuser(fn)(x, weight)

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.mm.default and type(args[0]) is torch.Tensor:
                addresses.append(args[0].data_ptr())
            return func(*args, **(kwargs or {}))

    expected = torch.autograd.grad(fn(x, weight), x, seed)
    with Spy():
        found = torch.autograd.grad(output, x, seed, retain_graph=holder == "graph")
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
    assert (addresses[0] == addresses[-1]) == (holder is None)


def test_an_input_between_two_elements_is_copied_or_refused():
    x = torch.frombuffer(bytearray(35), dtype=torch.float32, offset=3).fill_(2)
    settings = {"options": {"executor": "emulator"}}
    assert compile_with_fuser(lambda x: x + 1, **settings)(x).tolist() == [3] * 8
    with pytest.raises(fuser.InputError, match="the address of x"):
        compile_with_fuser(lambda x: x.add_(1), **settings)(x)


def test_running_out_of_memory_leaves_the_program_usable(device, monkeypatch):
    def fn(x, count):
        return x.sin().repeat(count, 1)

    def limited(sizes, strides, dtype):
        if sizes[0] > 1 << 30:
            raise torch.OutOfMemoryError
        return torch.empty_strided(sizes, strides, dtype=dtype)

    if device == "cpu":
        monkeypatch.setattr(backend, "allocators", lambda on_gpu: [limited, limited])
    compiled, x = compile_with_fuser(fn, dynamic=True), torch.randn(2, 256, device=device)
    compiled(x, 3)
    with pytest.raises(torch.OutOfMemoryError):
        compiled(x, 1 << 31)
    torch.testing.assert_close(compiled(x, 5), fn(x, 5))


@pytest.mark.parametrize("mode", ["default", pytest.param("reduce-overhead", marks=pytest.mark.gpu)])
def test_many_calls_leak_nothing(mode, device):
    """FUSER_LEAK_CALLS=1000000 makes it the long run."""

    def fn(x, weight, total):
        y = (x.sin() @ weight).t()
        total.add_(1)
        return y * 2, y

    def resident_bytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def usage(calls):
        for number in range(calls):
            compiled(inputs[number % 3], weight, total)
        gc.collect()
        counts = [sys.getrefcount(each) for each in (*inputs, weight, total)]
        return (
            counts,
            torch.cuda.memory_allocated() if device == "cuda" else 0,
            sys.getallocatedblocks(),
            resident_bytes(),
        )

    compiled = compile_with_fuser(fn, dynamic=True, mode=mode)
    inputs = [torch.randn(rows, 4, device=device) for rows in (5, 6, 7)]
    weight, total = torch.randn(4, 4, device=device), torch.zeros(2, device=device)
    before, after = usage(300), usage(int(os.environ.get("FUSER_LEAK_CALLS", "6000")))
    assert after[:2] == before[:2]
    assert after[2] - before[2] < 1000
    assert after[3] - before[3] < 1 << 20
    assert len(fuser.programs()) == 1
