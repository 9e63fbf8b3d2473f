#!/usr/bin/env python3
"""Time reductions of every length, over the inner, the outer and a middle axis, against the memory floor.

    sweep.py --json FILE [--only REGEX] [--peer-points 100]

Each tensor has at least 128 MB. The columns are those of measure.py. Several processes compile, and once all
have done so, one at a time uses the GPU. Inductor runs on a seeded sample of the points.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import random
import re
import sys
from collections import namedtuple

from measure import copy_bytes_per_us, device_us, fallbacks, worst_error  # first: it sets the caches

import torch
from torch.utils._pytree import tree_leaves, tree_map

BYTES = 128 << 20
EXTENTS = [2, 3, 7, 16, 31, 64, 127, 384, 1021, 4096, 8191, 20000, 65537, 262144, 999983, 1000000]
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
Point = namedtuple("Point", "operation axis dtype extent")
FORK = multiprocessing.get_context("fork")
WORKERS = min(os.cpu_count(), 15)
GPU, COMPILED = FORK.Lock(), FORK.Barrier(WORKERS)


def widened(x):
    """The reference runs in float64."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def layer_norm(dim, x, w, b):
    variance, mean = torch.var_mean(widened(x), dim, correction=0, keepdim=True)
    return ((x - mean) * torch.rsqrt(variance + 1e-5) * w + b).to(x.dtype)


def layer_norm_backward(dim, x, w, dy, mean, rstd):
    normed, scaled = (x - mean) * rstd, widened(dy) * w
    dx = (scaled - scaled.mean(dim, keepdim=True) - normed * (scaled * normed).mean(dim, keepdim=True)) * rstd
    others = [other for other in range(x.dim()) if other != dim]
    return dx.to(x.dtype), (dy * normed).sum(others).to(x.dtype), dy.sum(others)


# Each with its arguments: a whole tensor, one along the reduced axis, or one across it.
OPERATIONS = {
    "softmax": (lambda dim, x: x.softmax(dim), ["whole"]),
    "layer_norm": (layer_norm, ["whole", "along", "along"]),
    "layer_norm_backward": (layer_norm_backward, ["whole", "along", "whole", "across", "across"]),
    "sum": (lambda dim, x: x.sum(dim), ["whole"]),
    "argmax": (lambda dim, x: x.argmax(dim), ["whole"]),
}
POINTS = [Point(*p) for p in itertools.product(OPERATIONS, ["inner", "outer", "middle"], DTYPES, EXTENTS)]


def shape_and_dim(point):
    rows = math.ceil(BYTES / DTYPES[point.dtype].itemsize / point.extent)
    fast = 64 if rows >= 512 else 8
    slow = math.ceil(rows / fast)
    if point.axis == "middle":
        return [slow, point.extent, fast], 1
    return ([slow * fast, point.extent], 1) if point.axis == "inner" else ([point.extent, slow * fast], 0)


def build(point, device="cuda"):
    shape, dim = shape_and_dim(point)
    along = [size if axis == dim else 1 for axis, size in enumerate(shape)]
    across = [1 if axis == dim else size for axis, size in enumerate(shape)]
    dtype = DTYPES[point.dtype]
    kinds = {"whole": (shape, dtype), "along": (along, dtype), "across": (across, torch.float32)}
    operation, arguments = OPERATIONS[point.operation]
    tensors = [torch.randn(kinds[kind][0], dtype=kinds[kind][1], device=device) for kind in arguments]
    return (lambda *tensors: operation(dim, *tensors)), tensors


def compile_point(point, backend):
    fn, tensors = build(point)
    compiled = torch.compile(fn, backend=backend, fullgraph=True, dynamic=False)
    compiled(*tensors)
    row = {**point._asdict(), "backend": backend, "shape": shape_and_dim(point)[0]}
    if backend == "fuser":
        row["predicted_us"] = sum(kernel.predicted_us for kernel in sys.modules["fuser"].programs()[-1].kernels)
    return fn, compiled, row


def measure_point(point, compiled, row, rate):
    input_sets = [build(point)[1] for _ in range(3)]
    outputs, turns = compiled(*input_sets[0]), itertools.cycle(input_sets)
    row["device_us"] = device_us(lambda: compiled(*next(turns)), calls=3)
    row["floor_us"] = sum(t.nbytes for t in tree_leaves((input_sets[0], outputs))) / rate


def measure_share(jobs):
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = len(POINTS)
    try:
        ready = [(point, *compile_point(point, backend)) for point, backend in jobs]
        torch.cuda.empty_cache()
    finally:
        COMPILED.wait()
    with GPU:
        rate = copy_bytes_per_us()
        for point, _, compiled, row in ready:
            measure_point(point, compiled, row, rate)
        # Afterwards, so that no timing follows the freeing of the references' gigabytes.
        for point, fn, compiled, row in ready:
            if row["backend"] == "fuser":
                verify(fn, compiled, build(point)[1], row)
        torch.cuda.empty_cache()
    return [row for *_, row in ready]


def verify(fn, compiled, args, row):
    outputs = compiled(*args)
    try:
        if row["operation"] == "argmax":
            assert torch.equal(outputs, fn(*args)), "other positions than eager's"
        else:
            reference = fn(*tree_map(torch.Tensor.double, args))
            error, eager = worst_error(outputs, reference), worst_error(fn(*args), reference)
            assert error <= max(2, 2 * eager), f"error {error:.3g}, and eager's is {eager:.3g}"
        assert not fallbacks(), f"fell back: {fallbacks()}"
    except AssertionError as error:
        row["failed"] = str(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", required=True, help="write one JSON row a measurement here")
    parser.add_argument("--only", default="", help="a regular expression on 'operation/axis/dtype/extent'")
    parser.add_argument("--peer-points", type=int, default=100)
    options = parser.parse_args()
    points = [point for point in POINTS if re.search(options.only, "/".join(map(str, point)))]
    sample = random.Random(0).sample(points, min(options.peer_points, len(points)))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    failed = False
    jobs = [(point, "fuser") for point in points] + [(point, "inductor") for point in sample]
    with FORK.Pool(WORKERS) as pool, open(options.json, "w") as file:
        shares = pool.imap_unordered(measure_share, [jobs[worker::WORKERS] for worker in range(WORKERS)])
        for row in itertools.chain.from_iterable(shares):
            print(json.dumps(row), file=file, flush=True)
            name = "/".join(str(row[field]) for field in Point._fields)
            print(f"{name:40} {row['backend']:9} {row['floor_us'] / row['device_us']:.0%} {row.get('failed', '')}")
            failed |= "failed" in row
    return failed


if __name__ == "__main__":
    raise SystemExit(main())
