import json

import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import assert_matches_eager, compile_with_fuser, gpu_kernels


def skip_connection(x, weight):
    active = x.tanh()
    return active @ weight + active


def meta(*shape, **options):
    return torch.empty(shape, device="meta", **options)


def test_why_answers_with_the_users_line():
    (program,) = fuser.explain(skip_connection, meta(8, 8), meta(8, 8))
    answer = program.why("tanh", "add")
    assert (answer.verdict, answer.reason) == ("refused", "cycle")
    assert f"tanh -> mm (extern): mm is a library call (aten.mm.default) at {__file__}:" in answer
    with pytest.raises(fuser.InputError, match="the nearest are tanh"):
        program.why("tnah", "add")


COMPOSITES = {
    "cross entropy": lambda x: F.cross_entropy(x, x.argmin(1)),
    "std": lambda x: x.std(1),
    "where": lambda x: torch.where(x > 0, x, 0.5),
    "relu6": F.relu6,
    "dropout": F.dropout,
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_meta_tensors_have_the_backward_graph_of_real_ones(name):
    on_meta, on_cpu = (
        [kernel.nodes for kernel in fuser.explain(COMPOSITES[name], x.requires_grad_())[1].kernels]
        for x in (meta(64, 8), torch.empty(64, 8))
    )
    assert on_meta and on_meta == on_cpu


def test_a_summary_stays_short():
    def layers(x, weight):
        for _ in range(20):
            x = skip_connection(x, weight)
        return x

    lines = str(fuser.explain(layers, meta(64, 64), meta(64, 64))).splitlines()
    assert lines[0].startswith("graph 0: 60 nodes in 21 GPU kernels")
    assert any(line.startswith("40 x extern (illegal)") and "hint: " in line for line in lines)
    assert len(lines) < 30


def held_apart(x):
    return fuser.barrier(x.sin()).cos()


def test_a_barrier_keeps_operations_and_their_gradients_apart(device):
    x = torch.randn(4, 8, device=device).t().requires_grad_()
    (gradient,) = torch.autograd.grad(compile_with_fuser(held_apart)(x).sum(), x)
    torch.testing.assert_close(gradient, torch.autograd.grad(x.sin().cos().sum(), x)[0])
    for program in fuser.programs():
        assert len(gpu_kernels(program)) == 2
        assert ("barrier", "requested") in {(boundary.reason, boundary.kind) for boundary in program.boundaries}
        assert not program.fallbacks
    assert_matches_eager(held_apart, x.detach())


def test_an_assertion_on_kernels_fails_with_the_reasons():
    assert len(fuser.assert_max_kernels(2, held_apart, meta(8))) == 1
    with pytest.raises(AssertionError, match=r"(?s)at most 1, but found 2 kernels.*barrier -> cos.*test_explain\.py"):
        fuser.assert_max_kernels(1, held_apart, meta(8))
    with pytest.raises(AssertionError, match=r"(?s)1 in fallbacks.*aten\.sort"):
        fuser.assert_max_kernels(1, lambda x: x.sin().sort().values, meta(8))
    with pytest.raises(AssertionError, match="nothing was compiled"):
        fuser.assert_max_kernels(1, torch.compiler.disable(held_apart), meta(8))


def test_each_graph_of_a_trace_has_its_own_number(tmp_path):
    fuser.set_logs(trace=tmp_path / "trace")
    try:
        fuser.explain(lambda x: x.sin().sort().values.cos(), meta(8, requires_grad=True))
    finally:
        fuser.set_logs()
    events = [json.loads(line) for line in (tmp_path / "trace").read_text().splitlines()]
    forward, backward = (event["graph"] for event in events if event["event"] == "graph")
    assert forward != backward
    assert {event["graph"] for event in events if "aten.sort" in event.get("operator", "")} == {forward}


def test_the_profiler_shows_each_kernels_values(device):
    compiled = compile_with_fuser(skip_connection)
    arguments = torch.randn(8, 8, device=device), torch.randn(8, 8, device=device)
    compiled(*arguments)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        compiled(*arguments)
    first, second = fuser.programs()[0].kernels
    assert {f"{first.name}: tanh", f"{second.name}: add"} <= {event.name for event in profile.events()}


def test_meta_stand_ins_show_a_copy_to_the_host():
    def clip(x):
        return x * x.square().sum().cpu().rsqrt().clamp(max=1)

    (program,) = fuser.explain(clip, meta(8))
    assert [kernel.device for kernel in program.kernels] == ["cuda:0", "cpu", "cuda:0"]
    assert [boundary.reason for boundary in program.boundaries] == ["device-mismatch"] * 2
    assert "With meta tensors" in str(fuser.explain(clip, torch.empty(8)))
