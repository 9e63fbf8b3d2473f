#!/usr/bin/env python3
"""Each workload's device time with its batch extent bound late, against the same with static shapes.

Without a GPU it compares the cost model's predictions.
"""

import argparse
import re
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from measure import device_us  # first: it points the caches at an empty folder

# isort: split
import torch

import fuser
import workloads


def time_us(fn: Callable[..., Any], args: Sequence[torch.Tensor], dynamic: bool) -> float:
    torch.compiler.reset()
    rows = max(args, key=torch.numel).size(0)
    args = [tensor.detach() for tensor in args]
    for tensor in args:
        if dynamic and tensor.shape[:1] == (rows,):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
    if not args[0].is_cuda:
        (program,) = fuser.explain(fn, *args, compile_kwargs={"dynamic": None})
        return sum(kernel.predicted_us for kernel in program.kernels)
    compiled = torch.compile(fn, backend="fuser", fullgraph=True)
    compiled(*args)
    return float(device_us(lambda: compiled(*args)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression on 'group/name'")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "meta"
    print(
        torch.cuda.get_device_name() if device == "cuda" else "predictions", "in us: static, dynamic, and their ratio"
    )
    ratios = []
    for name, (group, build) in workloads.WORKLOADS.items():
        if group == "latency" or not re.search(options.only, f"{group}/{name}"):
            continue
        fn, args = build(workloads.Inputs(device, 1))
        if all(isinstance(each, torch.Tensor) for each in args):  # lists of parameters have no batch
            static, dynamic = time_us(fn, args, False), time_us(fn, args, True)
            ratios.append(dynamic / static)
            print(f"{name:29} {static:8.1f} {dynamic:8.1f} {ratios[-1]:6.3f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")


if __name__ == "__main__":
    main()
