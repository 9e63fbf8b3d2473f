import html
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import fuser
from fuser.reporting import harness


@pytest.fixture
def quick(device):
    """Settings under which the CPU compiles no kernel, and a GPU does not wait for Inductor."""
    if device == "cuda":
        return {"check_benchmark": False}
    return {"compile_kwargs": {"options": {"executor": "reference"}}}


def statuses(report):
    return [[check.status for check in graph.checks] for graph in report]


def run_here(path, *options, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(path), *options])
    with pytest.raises(SystemExit) as exit:
        runpy.run_path(str(path), run_name="__main__")
    return exit.value.code


def test_each_graph_is_checked_timed_and_written_down(device, tmp_path, capsys):
    def fn(ids, table, scale=1.0):
        hidden = (F.embedding(ids, table) @ table.t()).softmax(-1) * scale
        torch._dynamo.graph_break()
        return hidden.detach().mul(2)

    ids = torch.full((6,), 4321, device=device)
    table = torch.randn(5000, 4, device=device, requires_grad=True)
    report = fuser.report(fn, ids, table, scale=3.0, folder=tmp_path / "out")
    assert capsys.readouterr().out.endswith(f"{tmp_path / 'out'}\n")
    assert statuses(report) == [["passed", "passed"], ["passed"]], report
    assert [len(graph.programs) for graph in report] == [2, 1]
    executors = harness.EXECUTORS if device == "cuda" else ("unfused", "fuser")
    rows = [(row.compute_type, row.executor, row.predicted) for row in report[0].times]
    assert rows == [(kind, name, device == "cpu") for kind in harness.COMPUTE_TYPES for name in executors]
    assert all(row.us > 0 and row.peak_bytes > 0 for row in report[0].times)
    data = json.loads((tmp_path / "out/report.json").read_text())
    assert [program["title"] for program in data["graphs"][0]["programs"]] == ["forward", "backward"]
    kernels = [step for step in data["graphs"][0]["programs"][0]["steps"] if step["kind"] == "kernel"]
    assert all(("measured_us" in step) == (device == "cuda") for step in kernels)

    script = (tmp_path / "out/consistency/graph0.py").read_text()
    assert "torch.randint(0, 5000," in script
    assert "4321" not in script
    assert not (tmp_path / "out/inputs").exists()
    moved = shutil.move(tmp_path / "out/consistency/graph0.py", tmp_path)
    run = subprocess.run([sys.executable, moved], capture_output=True, text=True, check=False)
    assert run.stdout.startswith("fuser, forward+backward: consistent: 2 results"), run.stderr


def test_the_function_runs_once_and_its_real_inputs_can_be_saved(device, quick, tmp_path, monkeypatch, capsys):
    def fn(x, ids):
        return x.add_(1)[ids].log()

    x, ids = torch.zeros(4, device=device), torch.tensor([3], device=device).expand(5)
    report = fuser.report(fn, x, ids, folder=tmp_path, save_inputs=True, **quick)
    assert (report.passed, x.tolist(), x._version) == (True, [1] * 4, 1)
    saved = fuser.load_tensors(tmp_path / "inputs/graph0.safetensors")
    assert [each.tolist() for each in saved.values()] == [[0] * 4, [3] * 5]
    options = ["--executor", "eager", "--compute-type", "forward", "--check-consistency"]
    assert run_here(tmp_path / "consistency/graph0.py", *options, monkeypatch=monkeypatch) == 0
    assert run_here(report[0].write_script(tmp_path / "mine.py", "eager"), monkeypatch=monkeypatch) == 0
    assert capsys.readouterr().out.endswith("eager, forward: ran\n")
    with pytest.raises(fuser.InputError, match="unknown executor"):
        report[0].script("xla")


def test_a_wrong_result_and_an_error_stop_no_other_graph(device, quick, tmp_path, monkeypatch):
    @torch.library.custom_op("fuser_tests::misdescribed", mutates_args=())
    def misdescribed(x: torch.Tensor) -> torch.Tensor:
        return x.double()

    misdescribed.register_fake(torch.empty_like)

    def fn(x):
        misdescribed(x).sum().item()
        y = x.cosh()
        torch._dynamo.graph_break()
        return y + 1

    add_line = fuser._core.Graph.add_line
    monkeypatch.setattr(
        fuser._core.Graph, "add_line", lambda graph, line, at: add_line(graph, line.replace("cosh(", "sinh("), at)
    )
    report = fuser.report(fn, torch.randn(8, device=device), folder=tmp_path, **quick)
    assert [each[0] for each in statuses(report)] == ["error", "failed", "passed"], report
    assert re.match(r"output 0 is off by [\d.]+ at \[\d\]", report[1].checks[0].text)
    assert "fake kernel" in (tmp_path / "failures/graph0_0.txt").read_text()
    with pytest.raises(fuser.InputError, match="fake kernel"):
        run_here(tmp_path / "failures/graph0_0.py", monkeypatch=monkeypatch)
    assert run_here(tmp_path / "consistency/graph1.py", monkeypatch=monkeypatch) == 1


def test_subgraphs_autocast_and_dropout_raise_no_false_alarm(device, quick):
    class Halve(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.round()

        @staticmethod
        def backward(_, gradient):
            return gradient / 2

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.GELU()).to(device)

    def fn(x):
        y = checkpoint(torch.sin, model(x), use_reentrant=False)
        with torch.autocast(device, enabled=False):
            y = y.float() @ x.t()
        return y, Halve.apply(x * 2), F.dropout(x.detach().repeat(8, 1))

    with torch.autocast(device, torch.bfloat16):
        report = fuser.report(fn, torch.randn(16, 8, device=device, requires_grad=True), **quick)
    assert statuses(report) == [["passed", "passed"]], report
    assert [program.fallbacks for program in report[0].programs] == [[], []]
    assert "float64" not in report[0].checks[1].text
    assert report[0].checks[1].text.endswith("differ between two eager runs: output 2")


def test_numbers_that_change_stay_numbers_in_a_script(device, quick):
    settings = quick | {"compile_kwargs": {"dynamic": True, **quick.get("compile_kwargs", {})}}
    report = fuser.report(
        lambda x, count, rate: (x * rate).repeat(count), torch.ones(4, device=device), 3, 0.375, **settings
    )
    assert statuses(report) == [["passed"]], report
    graph = report[0].script().partition("# ---- The graph")[2]
    assert "0.375," in graph
    assert ".item()" not in graph


def test_the_folder_is_checked_before_any_work(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(fuser.InputError, match=r"index\.html"):
        fuser.report(pytest.fail, folder=tmp_path)
    assert os.listdir(tmp_path) == ["index.html"]


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs Chromium")
def test_the_page_in_a_browser(device, quick, tmp_path):
    def fn(x):
        return ((x + 1) @ x).relu()

    fn.__name__ = "</script><img src=x onerror=\"document.title='broken'\">"
    fuser.report(fn, torch.randn(8, 8, device=device), folder=tmp_path / "out", **quick)
    user = """<script>
      const rows = () => document.querySelectorAll("#boundaries tr[tabindex]");
      const filter = (text) => {
        byId("filter").value = text;
        byId("filter").dispatchEvent(new Event("input"));
        return rows().length;
      };
      const seen = [filter("nothing"), filter("RELU extern"), rows()[0].click(), byId("step-name").textContent];
      document.body.dataset.seen = JSON.stringify(seen);
    </script>"""
    (tmp_path / "page.html").write_text((tmp_path / "out/index.html").read_text().replace("</body>", user))
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={tmp_path / 'profile'}"]
    command = ["chromium", *flags, "--dump-dom", (tmp_path / "page.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert html.unescape(re.search("<title>(.*?)</title>", page)[1]).startswith(fn.__name__)
    assert "<img" not in page
    assert re.findall(r'<g class="box (\w+)', page) == ["kernel", "library", "kernel"]
    assert re.findall(r'class="label \w+"[^>]*>([^<]*)', page) == ["extern", "extern"]
    none, one, _, chosen = json.loads(html.unescape(re.search('data-seen="(.*?)"', page)[1]))
    assert (none, one, "relu" in chosen) == (0, 1, True)
    assert "of peak bandwidth" in page
