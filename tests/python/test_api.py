import gc
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fuser
from checks import assert_matches_eager, compile_with_fuser, gpu_kernels


def around_a_product(x, weight):
    return ((x + 1) @ weight).relu()


def test_the_backend_is_found_without_an_import_and_is_silent(device):
    script = f"""
import torch
print(torch.compile(lambda x: x + 1, backend="fuser")(torch.ones(2, device="{device}")).tolist())
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout == "[2.0, 2.0]\n"
    assert "fuser" not in run.stderr


def test_a_program_describes_itself(device):
    assert_matches_eager(around_a_product, torch.randn(4, 8, device=device), torch.randn(8, 8, device=device))
    (program,) = fuser.programs()
    assert "x = input(f32[4, 8], cuda:0" in program.ir
    assert [kernel.nodes for kernel in program.kernels] == [["add"], ["relu"]]
    assert all("__global__" in kernel.source and kernel.bytes == 256 for kernel in program.kernels)
    assert {(b.producer, b.consumer, b.reason) for b in program.boundaries} == {
        ("add", "mm", "extern"),
        ("mm", "relu", "extern"),
    }
    line = around_a_product.__code__.co_firstlineno + 1
    assert {boundary.location for boundary in program.boundaries} == {f"{__file__}:{line}"}


def test_programs_are_listed_oldest_first_while_they_live(device):
    def fn(x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()

    compile_with_fuser(fn, fullgraph=False)(torch.randn(3, device=device))
    assert ["sin(" in program.ir for program in fuser.programs()] == [True, False]
    explanation = fuser.explain(lambda x: x.tan(), torch.randn(3))
    assert fuser.programs()[2:] == explanation
    del explanation
    gc.collect()
    assert len(fuser.programs()) == 2
    torch.compiler.reset()
    assert not fuser.programs()


def test_modes_and_options(device):
    def fn(x):
        return x.sin().cos()

    x = torch.randn(3, device=device)
    assert_matches_eager(fn, x, mode="max-autotune")
    assert_matches_eager(fn, x, options={"fuse": False})
    assert [len(gpu_kernels(program)) for program in fuser.programs()] == [1, 2]
    for settings in ({"mode": "fastest"}, {"options": {"fuze": False}}, {"options": {"executor": "tpu"}}):
        with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="InputError"):
            compile_with_fuser(fn, **settings)(x)


def test_set_logs_writes_a_trace_until_it_is_turned_off(device, tmp_path):
    fuser.set_logs(trace=tmp_path / "trace")
    compile_with_fuser(lambda x: x.sin().cos())(torch.randn(3, device=device))
    fuser.set_logs()
    trace = (tmp_path / "trace").read_text()
    assert "fused" in {json.loads(line)["event"] for line in trace.splitlines()}
    compile_with_fuser(lambda x: x.sin().cos())(torch.randn(3, device=device))
    assert (tmp_path / "trace").read_text() == trace


def test_threads_share_a_compiled_function(device):
    # With fullgraph, Dynamo itself sets global state on each call, and threads would leave that set.
    compiled = compile_with_fuser(around_a_product, fullgraph=False)
    weight = torch.randn(8, 8, device=device)
    inputs = [torch.randn(4, 8, device=device) for _ in range(64)]
    compiled(inputs[0], weight)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: compiled(x, weight), inputs))
    torch.testing.assert_close(outputs, [around_a_product(x, weight) for x in inputs])


@pytest.mark.gpu
def test_a_call_runs_on_the_current_stream():
    compiled = compile_with_fuser(lambda x: x + 1)
    x = torch.zeros(1 << 20, device="cuda")
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x.fill_(1)
        assert compiled(x).eq(2).all()


@pytest.mark.parametrize("stand_in", ["cpu", "meta"])
def test_explain_runs_nothing(stand_in):
    def fn(x, step):
        step += 1
        x.mul_(step)
        torch._dynamo.graph_break()
        return x.sort().values

    x, step = torch.ones(8, device=stand_in), torch.tensor(1.0)
    explanation = fuser.explain(fn, x, step=step)
    assert step == 1
    assert x.is_meta or x.eq(1).all()
    assert [boundary.reason for boundary in explanation[0].boundaries] == ["device-mismatch"]
    assert explanation[1].fallbacks == ["aten.sort.default"]
    assert all(part in str(explanation) for part in ("device mismatch", "aten.sort.default", "stand-ins"))


def test_explain_includes_the_backward_graph():
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
    forward, backward = fuser.explain(model, torch.randn(4, 8))
    assert "tanh(" in forward.ir
    assert "tanh_backward" in backward.ir
    assert forward.boundaries
    assert not any("explanation.py" in boundary.location for boundary in forward.boundaries)
