#!/usr/bin/env python3
"""Time torch.compile backends side by side on the workloads, on one GPU, in one run.

    measure.py --backends eager inductor inductor-tuned fuser [--only REGEX] [--json FILE]

device_us  one call, from replays of a CUDA graph of several calls (no host time in it)
wall_us    one call, from back-to-back calls (what a program sees)
first_s    the first call, tracing included, with empty caches and a started compiler
floor_us   each input read once and each output written once, at the measured copy rate
error      the worst element's |out - ref| / (|ref| + rms(ref)), in epsilons of its type;
           ref is eager on float32 inputs. Taken on the first call, and again on other
           inputs after the timing, from a call and from a replay

Calls rotate over three sets of inputs, so that none is served from the cache. The exit status
is 1 if fuser fails, falls back, or has more than twice eager's error (and more than 2).
"""

import argparse
import importlib
import itertools
import json
import os
import re
import statistics
import sys
import tempfile
import time

CACHES = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
for variable in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "FUSER_CACHE_DIR", "CUDA_CACHE_PATH"):
    os.environ[variable] = os.path.join(CACHES.name, variable)

import torch  # noqa: E402  (reads the cache variables on import)
from torch.utils._pytree import tree_leaves, tree_map  # noqa: E402

MODES = {"": None, "tuned": "max-autotune-no-cudagraphs", "graphs": "reduce-overhead"}


def compiled(fn, backend, fullgraph=True):
    torch._dynamo.reset()
    if backend == "eager":
        return fn
    name, _, mode = backend.partition("-")
    return torch.compile(fn, backend=name, mode=MODES[mode], fullgraph=fullgraph, dynamic=False)


def seconds(call, repeats=1):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def device_us(call, calls=9):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            call()
    graph.replay()
    return statistics.median(seconds(graph.replay, 5) for _ in range(7)) / calls * 1e6


def kernel_count(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(call)
    return sum(e.device_type == torch.autograd.DeviceType.CUDA for e in profile.events())


def widened(t):
    return t.to(torch.float32, copy=True) if t.is_floating_point() else t.clone()


def worst_error(outputs, reference):
    def worst(out, ref):
        epsilon, ref = max(torch.finfo(out.dtype).eps, 1e-5), ref.float()
        return ((out.float() - ref).abs() / (ref.abs() + ref.square().mean().sqrt())).max() / epsilon

    pairs = zip(tree_leaves(outputs), tree_leaves(reference), strict=True)
    return torch.stack([worst(*pair) for pair in pairs]).nan_to_num(float("inf")).max().item()


def fuser_first(backends):
    """Tracing a function again is quicker, so fuser takes the cold turn."""
    return sorted(backends, key=lambda backend: not backend.startswith("fuser"))


def fallbacks():
    return [operator for program in importlib.import_module("fuser").programs() for operator in program.fallbacks]


def copy_bytes_per_us():
    source = torch.randn(1 << 28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / device_us(lambda: torch.neg(source, out=target))


def measure(fn, input_sets, backend, rate, repeats):
    references = [fn(*tree_map(widened, args)) for args in input_sets]
    working_sets = tree_map(torch.clone, input_sets)
    args, turns = working_sets[0], itertools.cycle(working_sets)
    fn, outputs = compiled(fn, backend), []

    def call():
        return fn(*next(turns))

    def refill(source):
        tree_map(torch.Tensor.copy_, args, source)

    result = {"first_s": seconds(lambda: outputs.append(call()))}
    errors = [worst_error(outputs[0], references[0])]
    result["wall_us"] = statistics.median(seconds(call, repeats) for _ in range(5)) * 1e6
    result["device_us"] = device_us(call)
    result["floor_us"] = sum(t.nbytes for t in tree_leaves((args, outputs))) / rate
    result["kernels"] = kernel_count(call)

    refill(input_sets[1])
    errors.append(worst_error(fn(*args), references[1]))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = fn(*args)
    graph.replay()
    refill(input_sets[2])
    graph.replay()
    return {**result, "error": max(*errors, worst_error(replayed, references[2]))}


def check(fn, input_sets, error):
    eager = max(worst_error(fn(*tree_map(torch.clone, args)), fn(*tree_map(widened, args))) for args in input_sets)
    assert error <= max(2, 2 * eager), f"error {error:.3g}, and eager's is {eager:.3g}"
    assert not fallbacks(), f"fell back: {fallbacks()}"


def summarize(rows, backends):
    for group in dict.fromkeys(r["group"] for r in rows):
        for backend in backends:
            mine = [r for r in rows if r["group"] == group and r["backend"] == backend]
            done = [r for r in mine if "failed" not in r]
            if not done:
                continue
            keys = ("device_us", "floor_us", "wall_us", "first_s")
            means = {k: statistics.geometric_mean(r[k] for r in done) for k in keys}
            figures = " ".join(f"{k}={v:.2f}" for k, v in means.items())
            print(f"geomean {group:8} {backend:15} {len(done)}/{len(mine)} ran {figures}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backends", nargs="+", default=["eager", "inductor", "fuser"])
    parser.add_argument("--only", default="", help="a regular expression on 'group/name'")
    parser.add_argument("--workloads", default="workloads", help="the module that holds them")
    parser.add_argument("--json", help="write one JSON row a measurement here")
    options = parser.parse_args()
    suite = importlib.import_module(options.workloads)

    rate = copy_bytes_per_us()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, copy {rate / 1e6:.2f} TB/s")
    for backend in options.backends:  # start each compiler on a program that is not measured
        compiled(lambda x: (x.sin() + 1).sum(0), backend)(torch.randn(33, 65, device="cuda"))

    rows = []
    for name, (group, build) in suite.WORKLOADS.items():
        if not re.search(options.only, f"{group}/{name}"):
            continue
        functions, input_sets = zip(*(build(suite.Inputs("cuda", 1)) for _ in range(3)), strict=False)
        for backend in fuser_first(options.backends):
            try:
                result = measure(functions[0], input_sets, backend, rate, 200 if group == "latency" else 21)
                if backend.startswith("fuser"):
                    check(functions[0], input_sets, result["error"])
                shown = " ".join(f"{k}={v:.4g}" for k, v in result.items())
            except Exception as error:
                result = {"failed": f"{type(error).__name__}: {error}"[:300]}
                shown = "FAILED " + result["failed"]
            print(f"{name:29} {backend:15} {shown}", flush=True)
            rows.append({"workload": name, "group": group, "backend": backend, **result})
            if options.json:
                with open(options.json, "w") as file:
                    file.writelines(json.dumps(row) + "\n" for row in rows)
    summarize(rows, options.backends)
    return any("failed" in row and row["backend"].startswith("fuser") for row in rows)


if __name__ == "__main__":
    sys.exit(main())
