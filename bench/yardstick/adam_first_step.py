#!/usr/bin/env python3
"""The first step of a compiled torch.optim.Adam over 200 parameters, with empty caches and a started compiler."""

import argparse

from measure import compiled, fuser_first, seconds  # first: it points the caches at an empty folder

# isort: split
import torch

PARAMETERS = 200


def first_step_s(backend: str) -> float:
    parameters = [torch.randn(256 + 8 * number, 256, device="cuda") for number in range(PARAMETERS)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    compiled(lambda x: (x.sin() + 1).sum(0), backend)(parameters[0])
    return float(seconds(compiled(torch.optim.Adam(parameters).step, backend, fullgraph=False)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["fuser", "inductor"])
    for backend in fuser_first(parser.parse_args().backends):
        print(f"{backend:15} first_s={first_step_s(backend):.1f}", flush=True)


if __name__ == "__main__":
    main()
