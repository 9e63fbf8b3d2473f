import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import fuser
from checks import compile_with_fuser, gpu_kernels


def layouts(tensors):
    return [(tuple(t.shape), t.stride(), t.dtype, t.device) for t in tensors]


def test_inputs_as_data_text_and_tensors(device):
    x = torch.randn(4096, dtype=torch.bfloat16, device=device).as_strided((1, 8, 4096), (4096, 0, 1))
    compile_with_fuser(lambda x: x + 1)(x)
    inputs = fuser.programs()[0].last_inputs()
    assert [(i.sizes, i.strides, i.dtype, i.device) for i in inputs] == layouts([x])
    storage = f"torch.randn((4096,), dtype=torch.bfloat16, device='{x.device}')"
    assert str(inputs[0]) == f"{storage}.as_strided((1, 8, 4096), (4096, 0, 1))"
    assert layouts(eval(str(inputs))) == layouts(inputs.make()) == layouts([x])


def test_the_latest_call_counts_with_its_offset_and_scalars(device):
    compiled = compile_with_fuser(lambda x, step, count: x * (step + 1) + count, dynamic=True)
    compiled(torch.randn(9, device=device), torch.tensor(1.0), 3)
    compiled(torch.randn(50, device=device)[5:17].detach(), torch.tensor(float("-inf")), 40)
    (program,) = fuser.programs()
    inputs = {each.name: each for each in program.last_inputs()}
    assert (inputs["x"].sizes, inputs["x"].offset) == ((12,), 1)
    assert inputs["x"].make().untyped_storage().nbytes() == 13 * 4
    assert inputs["step"].make() == float("-inf")
    assert sorted(program.last_inputs().dims.values()) == [12, 40]
    (kernel,) = gpu_kernels(program)
    assert [(each.sizes, each.value) for each in kernel.last_inputs()] == [((12,), None), ((), float("-inf"))]
    assert [each.name for each in program.kernels[0].last_inputs()] == ["step"]


def test_made_inputs_are_valid(device):
    def fn(table, ids, rows, columns, mask, spots, small, empty):
        scattered = table.index_add(0, spots, table[:2])
        return F.embedding(ids, table), table[rows, columns], table * mask, scattered, small.float(), empty + 1

    integers = [torch.zeros(size, dtype=torch.int64, device=device) for size in (200, 200, 200, 2)]
    mask = torch.ones(5, 3, dtype=torch.bool, device=device)
    others = torch.ones(4, device=device).to(torch.float8_e4m3fn), torch.ones(0, 3, device=device)
    compile_with_fuser(fn)(torch.randn(5, 3, device=device), *integers[:3], mask, integers[3], *others)
    made = {each.name: each.make() for each in fuser.programs()[0].last_inputs()}
    fn(**made)
    assert [made[name].unique().numel() for name in ("ids", "rows", "columns")] == [5, 5, 3]


def test_a_repro_repeats_the_last_call_in_a_new_process(device, tmp_path):
    def fn(x, weight):
        best = (x @ weight).relu().topk(x.size(0) - 2, dim=0)
        x.mul_(2)
        return best.values.softmax(-1)

    compiled = compile_with_fuser(fn, dynamic=True)
    for rows in (5, 11):
        compiled(torch.randn(rows, 8, device=device), torch.randn(8, 6, device=device))
    (program,) = fuser.programs()
    (tmp_path / "repro.py").write_text(program.repro())
    run = subprocess.run(
        [sys.executable, tmp_path / "repro.py"],
        capture_output=True,
        text=True,
        env=os.environ | {"FUSER_LOGS": "launch"},
        check=False,
    )
    assert run.stdout == "torch.float32 (9, 6) (6, 1)\n", run.stderr
    assert all(kernel.name in run.stderr for kernel in program.kernels)


def test_repros_of_a_training_step_and_of_complex_inputs_run(device):
    model = torch.nn.Sequential(torch.nn.Embedding(7, 8), torch.nn.Linear(8, 7), torch.nn.Dropout()).to(device)
    ids = torch.randint(7, (5,), device=device)
    compile_with_fuser(lambda: F.cross_entropy(model(ids), ids))().backward()
    compile_with_fuser(lambda z: z.abs() + 1)(torch.randn(3, dtype=torch.complex64, device=device))
    assert len(fuser.programs()) == 3
    for program in fuser.programs():
        exec(program.repro(), names := {"__name__": "repro"})
        assert names["outputs"]


def test_a_kernel_is_saved_as_a_graph_of_its_own(device, tmp_path):
    def fn(x, weight):
        return ((x + 1) @ weight).t().relu()

    compile_with_fuser(fn)(torch.randn(4, 8, device=device), torch.randn(8, 8, device=device))
    kernel = fuser.programs()[0].kernels[1]
    kernel.save(tmp_path / "kernel.fuse")
    (product,) = kernel.last_inputs().make()
    lines = (tmp_path / "kernel.fuse").read_text().splitlines()
    (result,) = fuser.run_graph(lines, [product], executor="cuda" if device == "cuda" else "emulator")
    torch.testing.assert_close(result, product.t().relu())


def test_run_graph_refuses_what_does_not_fit():
    lines = ["x = input(f32[2], cuda:0)", 'y = extern("f", x, result=f32[2])', "output(y)"]
    with pytest.raises(fuser.InputError, match="no function for y"):
        fuser.run_graph(lines, [torch.ones(2)], executor="reference")
    with pytest.raises(fuser.InputError, match="must be on cpu"):
        fuser.run_graph(lines, [torch.ones(2, device="meta")], library={"y": torch.neg}, executor="reference")
    with pytest.raises(fuser.InputError, match="is declared"):
        fuser.run_graph(lines, [torch.ones(3)], library={"y": torch.neg}, executor="reference")
