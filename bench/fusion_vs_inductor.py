#!/usr/bin/env python3
"""Time fuser's whole pass beside Inductor's Scheduler.fuse_nodes, on the same PyTorch graphs of about 500 nodes.

No kernel is compiled or run. Without a GPU, Inductor applies its rules for Triton to CPU tensors.
Inductor's time is CPU time. fuser's is the least of five runs of `fuser schedule`, each in a new process.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor import scheduler
from torch._inductor.compile_fx import compile_fx, compile_fx_inner

import fuser

Case = tuple[Callable[..., Any], list[Any]]


def chain(device: str) -> Case:
    def fn(x: torch.Tensor) -> torch.Tensor:
        for step in range(125):
            x = ((x + step) * 0.5).relu() - 0.25
        return x

    return fn, [torch.empty(1024, 1024, device=device)]


def fan_out(device: str) -> Case:
    def fn(x: torch.Tensor) -> list[torch.Tensor]:
        shared = x.tanh()
        return [shared * (step + 2) for step in range(500)]

    return fn, [torch.empty(256, 256, device=device)]


def diamonds(device: str) -> Case:
    def fn(x: torch.Tensor) -> torch.Tensor:
        for _ in range(167):
            x = x.relu() - x * 0.5
        return x

    return fn, [torch.empty(1024, 1024, device=device)]


def layers(count: int, training: bool, device: str) -> Case:
    def fn(x: torch.Tensor, weights: list[list[torch.Tensor]]) -> torch.Tensor:
        for gain, up, down, second_gain, wide, narrow in weights:
            x = x + (torch.layer_norm(x, [768], gain) @ up).softmax(-1) @ down
            x = x + torch.nn.functional.silu(torch.layer_norm(x, [768], second_gain) @ wide) @ narrow
        return torch.layer_norm(x, [768])

    shapes = [(768,), (768, 1024), (1024, 768), (768,), (768, 3072), (3072, 768)]
    weights = [[torch.empty(shape, device=device, requires_grad=training) for shape in shapes] for _ in range(count)]
    return fn, [torch.empty(1024, 768, device=device), weights]


def transformer(device: str) -> Case:
    return layers(18, False, device)


def transformer_training(device: str) -> Case:
    return layers(7, True, device)


def optimizer(device: str) -> Case:
    def fn(parameters: list[torch.Tensor], gradients: list[torch.Tensor], histories: list[torch.Tensor]) -> None:
        for parameter, gradient, history in zip(parameters, gradients, histories, strict=True):
            history += gradient * gradient
            parameter -= 0.01 * gradient / (history.sqrt() + 1e-10)

    return fn, [[torch.empty(1000 + 12 * number, device=device) for number in range(56)] for _ in range(3)]


FAMILIES = [chain, fan_out, diamonds, transformer, transformer_training, optimizer]


@dataclass
class Totals:
    """Over a function's graphs."""

    nodes: int = 0
    kernels: int = 0
    seconds: float = 0


class ScheduledError(Exception):
    """Ends Inductor's work on a graph."""


def inductor_totals(fn: Callable[..., Any], args: list[Any]) -> Totals:
    totals = Totals()
    fuse_nodes = scheduler.Scheduler.fuse_nodes

    def timed(self: Any, nodes: list[Any]) -> Any:
        totals.nodes += len(nodes)
        start = time.process_time()
        fused = fuse_nodes(self, nodes)
        totals.seconds += time.process_time() - start
        totals.kernels += sum(not n.is_extern() and not isinstance(n, scheduler.NopKernelSchedulerNode) for n in fused)
        raise ScheduledError

    def schedule_only(module: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        try:
            compile_fx_inner(module, *args, **kwargs)
        except torch._inductor.exc.InductorError as error:
            if not isinstance(error.inner_exception, ScheduledError):
                raise
        return make_boxed_func(module)

    def backend(module: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            compile_fx(module, inputs, inner_compile=schedule_only)
        return lambda *_: [None] * len(module.graph.output_node().args[0])

    with mock.patch.object(scheduler.Scheduler, "fuse_nodes", timed):
        torch.compile(fn, backend=backend, dynamic=False, fullgraph=True)(*args)
    return totals


def fuser_totals(command: str, fn: Callable[..., Any], args: list[Any]) -> Totals:
    totals = Totals()
    for program in fuser.explain(fn, *args):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.fuse")
            path.write_text(program.ir)
            runs = [json.loads(subprocess.check_output([command, "schedule", "--json", path])) for _ in range(5)]
        totals.nodes += runs[0]["nodes"]
        totals.kernels += len(runs[0]["kernels"])
        totals.seconds += min(run["pass_us"] for run in runs) / 1e6
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression on the family")
    parser.add_argument("--fuser", default="build/fuser", help="the command line")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    torch._inductor.config.fx_graph_cache = False
    torch._functorch.config.enable_autograd_cache = False
    torch._inductor.config.compile_threads = 1
    torch._inductor.config.cpu_backend = "triton"
    print(f"{'':22}{'nodes':>16}{'kernels':>16}{'milliseconds':>20}")
    print(
        f"{options.device:22}{'Inductor':>10}{'fuser':>6}{'Inductor':>10}{'fuser':>6}{'Inductor':>12}{'fuser':>8}{'ratio':>8}"
    )
    for family in FAMILIES:
        if not re.search(options.only, family.__name__):
            continue
        theirs = inductor_totals(*family(options.device))
        ours = fuser_totals(options.fuser, *family("meta"))
        print(
            f"{family.__name__:22}{theirs.nodes:10}{ours.nodes:6}{theirs.kernels:10}{ours.kernels:6}"
            f"{theirs.seconds * 1e3:12.1f}{ours.seconds * 1e3:8.2f}{theirs.seconds / ours.seconds:8.0f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
