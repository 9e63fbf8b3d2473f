#!/usr/bin/env python3
"""The wall time of one call from Python, for chains of 2 to 128 pointwise operations on a small tensor."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch

LENGTHS = (2, 4, 8, 16, 32, 64, 128)
Chain = Callable[[torch.Tensor], torch.Tensor]


def chain(length: int) -> Chain:
    def run(x: torch.Tensor) -> torch.Tensor:
        for link in range(length):
            x = x + 0.5 if link % 2 else x * 0.75
        return x

    return run


def call_us(function: Chain, x: torch.Tensor, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        function(x)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["eager", "inductor", "fuser"])
    parser.add_argument("--calls", type=int, default=500, help="in each of 7 timings, whose median is shown")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a GPU")
    x = torch.randn(1024, device="cuda")
    print(f"{torch.cuda.get_device_name()}, microseconds for one call")
    print("operations", *(f"{backend:>10}" for backend in options.backends))
    for length in LENGTHS:
        times = []
        for backend in options.backends:
            torch.compiler.reset()
            function = chain(length) if backend == "eager" else torch.compile(chain(length), backend=backend)
            torch.testing.assert_close(function(x), chain(length)(x))
            times.append(statistics.median(call_us(function, x, options.calls) for _ in range(7)))
        print(f"{length:10}", *(f"{us:10.1f}" for us in times), flush=True)


if __name__ == "__main__":
    main()
