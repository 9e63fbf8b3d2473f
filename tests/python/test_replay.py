"""mode="reduce-overhead". Without a GPU, a stand-in for a CUDA graph repeats a call on the addresses that it saw."""

import copy
import ctypes
import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

import fuser
from checks import assert_call_matches, compile_with_fuser
from fuser.replay import capture
from fuser.replay.recording import Recording


def by_address(tensor):
    """The same memory, as a tensor that neither keeps it alive nor counts among its users."""
    length = torch._prims_common.compute_required_storage_length(tensor.shape, tensor.stride(), 0)
    if length == 0:
        return torch.empty_like(tensor)
    memory = (ctypes.c_char * (length * tensor.element_size())).from_address(tensor.data_ptr())
    return torch.frombuffer(memory, dtype=tensor.dtype).as_strided(tensor.shape, tensor.stride())


class StandIn:
    def __init__(self, device):
        self.device = device

    refusal = staticmethod(lambda executor: None)
    current_stream = staticmethod(lambda: 0)
    free_bytes = staticmethod(lambda: 1000)

    def capture(self, run, arguments):
        inputs = tree_map_only(torch.Tensor, by_address, arguments)
        before = copy.deepcopy(inputs)
        outputs = run(list(arguments))
        for tensor, old in zip(inputs, before, strict=True):
            if isinstance(tensor, torch.Tensor) and not tensor.equal(old):
                tensor.copy_(old)
        targets = tree_map_only(torch.Tensor, by_address, outputs)

        def replay():
            for target, result in zip(targets, run(list(inputs)), strict=True):
                if isinstance(target, torch.Tensor) and target.data_ptr() != result.data_ptr():
                    target.copy_(result)

        return replay, outputs, 100


@pytest.fixture(autouse=True)
def counts(device, monkeypatch):
    """Of the captures and the replays."""
    found = {"captures": 0, "replays": 0}

    class Counting(capture.Capturer if device == "cuda" else StandIn):
        def capture(self, run, arguments):
            replay, *rest = super().capture(run, arguments)
            found["captures"] += 1

            def counted():
                found["replays"] += 1
                replay()

            return counted, *rest

    monkeypatch.setattr(capture, "Capturer", Counting)
    return found


def replayed(fn, **settings):
    return compile_with_fuser(fn, mode="reduce-overhead", **settings)


def layer(x, weight):
    return (x @ weight).relu() + 1


def test_inference_under_autocast_returns_its_argument_and_needs_no_gradient(device, counts):
    model = torch.nn.Linear(8, 8).to(device)
    compiled, kept = replayed(lambda x: (model(x).relu(), x)), []
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        for x in [torch.randn(4, 8, device=device) for _ in range(6)]:
            y, same = compiled(x)
            assert same is x
            assert not y.requires_grad
            kept.append((y, model(x).relu()))
    for found, expected in kept:
        torch.testing.assert_close(found, expected)
    assert counts == {"captures": 2, "replays": 5}


def test_the_second_call_is_recorded_and_new_inputs_are_copied_in(device, counts):
    compiled, weight = replayed(layer), torch.randn(8, 8, device=device)
    for x in [torch.randn(4, 8, device=device) for _ in range(6)]:
        torch.testing.assert_close(compiled(x, weight), layer(x, weight))
        weight.mul_(0.5)
    assert counts == {"captures": 1, "replays": 5}


@pytest.mark.parametrize("hold", [lambda y: y, lambda y: y[1], lambda y: y.untyped_storage()])
def test_what_is_held_is_never_overwritten(hold, device, counts):
    def values(held):
        return held.tolist()

    compiled, weight = replayed(layer), torch.randn(8, 8, device=device)
    inputs = [torch.randn(4, 8, device=device) for _ in range(8)]
    kept = [((held := hold(compiled(x, weight))), values(held)) for x in inputs]
    assert all(values(held) == then for held, then in kept)
    assert counts == {"captures": 2, "replays": 7}


def test_many_held_outputs_take_turns_and_then_run_as_usual(device, counts, log):
    def fn(x):
        return [x + number for number in range(40)]

    compiled, x, kept, read = replayed(fn), torch.zeros(4, device=device), [], log("cache")
    for _ in range(6):
        kept.append(compiled(x.add_(1)))
    assert [outputs[39][0].item() for outputs in kept] == [40, 41, 42, 43, 44, 45]
    assert counts == {"captures": 3, "replays": 3}
    assert "still in use" in read()
    kept.clear()
    assert compiled(x)[0][0] == 6
    assert counts == {"captures": 3, "replays": 4}


def test_recordings_take_no_more_memory_than_stays_free(device, counts, log, monkeypatch):
    compiled, read = replayed(lambda x: x + 1, dynamic=True), log("cache")
    monkeypatch.setattr(capture.Capturer, "free_bytes", lambda _: 250)
    for x in [torch.ones(size, device=device) for size in (4, 5)] * 3:
        assert compiled(x).eq(2).all()
    assert counts == {"captures": 1, "replays": 2}
    assert "enough memory already" in read()


def test_an_output_may_be_the_next_input(device, counts):
    compiled, x = replayed(lambda x: x.flip(0) + 1), torch.arange(4.0, device=device)
    for _ in range(12):
        x = compiled(x)
    assert x.tolist() == [12, 13, 14, 15]
    assert counts["replays"] >= 8


def test_an_output_whose_memory_was_resized_is_recorded_again(device, counts):
    compiled, x = replayed(lambda x: x + 1), torch.ones(4, device=device)
    for _ in range(3):
        compiled(x).resize_(4000)
    assert compiled(x.add_(1)).tolist() == [3] * 4
    assert counts["captures"] == 3


def test_mutation_views_and_changing_shapes(device, counts):
    def fn(state, x):
        state.add_(x.sum(0))
        y = x * state
        return y, y.t(), x[1:], y, x.size(0)

    compiled, state, expected = replayed(fn, dynamic=True), torch.zeros(3, device=device), torch.zeros(3, device=device)
    for x in [torch.randn(rows, 3, device=device) for rows in (4, 5) * 4]:
        version, outputs = state._version, compiled(state, x)
        torch.testing.assert_close((outputs, state), (fn(expected, x), expected))
        assert (outputs[1].data_ptr(), outputs[2].data_ptr()) == (outputs[0].data_ptr(), x[1:].data_ptr())
        assert state._version > version
    assert counts["replays"] == 6


def test_inputs_that_begin_to_overlap(device):
    def fn(a, b):
        a.add_(1)
        return b * 2

    compiled, a = replayed(fn), torch.zeros(4, device=device)
    for b in [torch.ones(4, device=device) for _ in range(3)]:
        compiled(a, b)
    assert compiled(a, a.detach()).tolist() == [8] * 4


def test_host_counters_and_scalars_keep_advancing(device, counts, log):
    def fn(x, step, rate):
        step.add_(1)
        return x * step * rate

    compiled, x, step, read = replayed(fn, dynamic=True), torch.ones(2, device=device), torch.tensor(0.0), log("cache")
    assert [compiled(x, step, rate)[0].item() for rate in (0.5, 1.5, 2.5, 3.5)] == [0.5, 3, 7.5, 14]
    assert counts["captures"] == 0
    assert "on the host" in read()


def test_an_integer_argument_is_not_frozen(device):
    compiled, x = replayed(lambda x, number: x + number, dynamic=True), torch.zeros(2, device=device)
    numbers = [5, 5, 5, 7, 7, 7, 5]
    assert [compiled(x, number)[0].item() for number in numbers] == numbers


def test_a_custom_operator_runs_in_each_call(device, counts):
    calls = []

    @torch.library.custom_op("fuser_tests::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        calls.append(None)
        return x + len(calls)

    counted.register_fake(torch.empty_like)
    compiled, x = replayed(lambda x: counted(x) * 2), torch.zeros(1, device=device)
    assert [compiled(x).item() for _ in range(4)] == [2, 4, 6, 8]
    assert counts["captures"] == 0


def test_random_numbers_are_fresh_and_follow_the_seed(device, counts):
    compiled, x = replayed(F.dropout), torch.ones(256, device=device)

    def draws():
        torch.manual_seed(3)
        return [tuple(compiled(x).tolist()) for _ in range(4)]

    assert len(set(draws())) == 4
    assert draws() == draws()
    assert counts["replays"] == 11


def test_the_comparison_callback_sees_each_call(device):
    compiled, x, seen = replayed(lambda x: x + 1), torch.ones(2, device=device), []
    for _ in range(3):
        compiled(x)
    fuser.set_comparison_callback(lambda *arguments: seen.append(arguments))
    try:
        compiled(x)
    finally:
        fuser.set_comparison_callback(None)
    assert len(seen) == 1


def test_a_recording_keeps_no_input_alive(device, counts):
    compiled, tensors = replayed(layer), [torch.randn(8, 8, device=device) for _ in range(2)]
    for _ in range(3):
        compiled(*tensors)
    references = [weakref.ref(tensor.untyped_storage()) for tensor in tensors]
    del tensors
    gc.collect()
    assert counts["replays"] == 2
    assert not any(reference() is not None for reference in references)


@pytest.mark.parametrize("accumulates", [False, True])
def test_training_follows_eager(accumulates, device, counts):
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8)).to(device)
    batches = [torch.randn(2, 4, 8, device=device) for _ in range(14)]

    def train(own, wrap):
        # The emulator would take the gradient of a 0-dim loss for a value on the host.
        step = wrap(lambda x: (own(x) - x).square().mean().view(1))
        optimizer, losses = torch.optim.SGD(own.parameters()), []
        for number, x in enumerate(batches):
            losses.append(step(x))
            losses[-1].backward()
            if number % 2 or not accumulates:
                optimizer.step()
                optimizer.zero_grad()
        return losses, list(own.parameters())

    torch.testing.assert_close(train(copy.deepcopy(model), replayed), train(model, lambda fn: fn))
    assert counts["replays"] >= 20
    assert counts["captures"] <= 7


def test_two_forward_passes_before_their_backward_passes(device):
    def fn(x, weight):
        return (x @ weight).sin().sum().view(1)

    compiled, weight = replayed(fn), torch.randn(8, 8, device=device, requires_grad=True)
    for _ in range(5):
        a, b = torch.randn(2, 4, 8, device=device)
        found, expected = (torch.autograd.grad(f(a, weight) + 2 * f(b, weight), weight) for f in (compiled, fn))
        torch.testing.assert_close(found, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"])
def test_attention_and_convolution_are_captured(backend, counts):
    def fn(x, weight):
        y = F.conv2d(x, weight, padding=1).contiguous()
        return F.scaled_dot_product_attention(y, y, y, is_causal=True).float().square().mean()

    weight = (torch.randn(4, 4, 3, 3, device="cuda", dtype=torch.float16) / 6).requires_grad_()
    compiled = replayed(fn)
    with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, backend)):
        for x in torch.randn(8, 2, 4, 64, 64, device="cuda", dtype=torch.float16):
            (found,), (expected,) = (torch.autograd.grad(f(x, weight), weight) for f in (compiled, fn))
            assert (found - expected).norm() < 0.01 * expected.norm()
    assert counts["replays"] >= 10


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_call_runs_on_the_current_stream(mode):
    compiled, weight = compile_with_fuser(layer, mode=mode), torch.randn(8, 8, device="cuda")
    x = torch.zeros(4, 8, device="cuda")
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        for value in range(4):
            torch.cuda.synchronize()
            with torch.cuda.stream(stream):
                torch.cuda._sleep(20_000_000)  # work on any other stream would come before the fill
                torch.testing.assert_close(compiled(x.fill_(value), weight), layer(x, weight))


@pytest.mark.gpu
def test_a_users_own_capture_and_inference_mode():
    compiled, arguments = replayed(layer), [torch.randn(8, 8, device="cuda") for _ in range(2)]
    with torch.inference_mode():
        for _ in range(3):
            compiled(*arguments)
    for _ in range(3):
        assert_call_matches(compiled, layer, arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = compiled(*arguments)
    arguments[0].neg_()
    graph.replay()
    torch.testing.assert_close(output, layer(*arguments))


def test_a_reset_frees_the_recordings(device):
    def fn(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos().sum()

    def recordings():
        return sum(type(each) is Recording for each in gc.get_objects())

    gc.collect()
    before = recordings()
    compiled, x = replayed(fn, fullgraph=False), torch.randn(64, device=device, requires_grad=True)
    for _ in range(4):
        compiled(x).backward()
    assert recordings() > before
    torch.compiler.reset()
    assert recordings() == before


def test_a_complex_input_may_move(device, counts):
    def fn(x, z):
        return torch.view_as_real(torch.view_as_complex(x) * z)

    compiled, x = replayed(fn), torch.randn(8, 2, device=device)
    for z in [torch.randn(8, dtype=torch.complex64, device=device) for _ in range(5)]:
        torch.testing.assert_close(compiled(x, z), fn(x, z))
    assert counts["replays"] > 2
