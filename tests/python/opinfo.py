#!/usr/bin/env python3
"""Run PyTorch's own operator samples through the backend, and compare each with eager.

    opinfo.py [--only REGEX] [--dtypes float32 int64] [--samples N] [--gradients] [--dynamic]

On the CPU the reference executor runs the IR, unless FUSER_EXECUTOR names another. Prints each sample that is wrong,
and then how many were generated, fell back, and failed.
"""

import argparse
import os
import random
import re
import sys
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

import fuser

# Their results are not a function of their arguments.
UNREPEATABLE = re.compile(r"empty|resize|jiterator|lowrank")


def outcome(function, sample, gradients):
    """The results, the arguments afterwards, and the gradients if they are wanted."""
    torch.manual_seed(0)
    results = function(sample.input, *sample.args, **sample.kwargs)
    arguments = [t for t in tree_leaves((sample.input, sample.args, sample.kwargs)) if isinstance(t, torch.Tensor)]
    outputs = [t for t in tree_leaves(results) if isinstance(t, torch.Tensor) and t.requires_grad]
    wanted = [t for t in arguments if t.requires_grad]
    found = ()
    if gradients and outputs and wanted:
        seeds = [torch.randn(t.shape, dtype=t.dtype, device=t.device) for t in outputs]
        found = torch.autograd.grad(outputs, wanted, seeds, allow_unused=True, materialize_grads=True)
    return tree_map_only(torch.Tensor, torch.clone, (tree_leaves(results), found))


def matches(op, sample, backend, options):
    """Raises if the compiled operator differs from eager."""
    torch.compiler.reset()
    compiled = torch.compile(lambda *args, **kwargs: op.op(*args, **kwargs), backend=backend, dynamic=options.dynamic)
    actual, expected = (outcome(function, sample, options.gradients) for function in (compiled, op.op))
    torch.testing.assert_close(actual, expected, equal_nan=True)


def judge(op, sample, options):
    try:
        matches(op, sample, "fuser", options)
    except Exception as error:
        try:
            matches(op, sample, "aot_eager", options)
        except Exception:
            return "failed in PyTorch too"
        print(f"FAILED {op.full_name} {sample.summary()[:200]}\n    {' '.join(str(error).split())[:300]}", flush=True)
        return "failed"
    programs = fuser.programs()
    if not programs:
        return "not traced"
    return "fell back" if any(program.fallbacks for program in programs) else "generated"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression on the name")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--samples", type=int, default=10, help="at most this many for an operator and a type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--dynamic", action="store_true")
    options = parser.parse_args()
    executor = os.environ.setdefault("FUSER_EXECUTOR", "cuda" if torch.cuda.is_available() else "reference")
    device = "cuda" if executor == "cuda" else "cpu"
    warnings.simplefilter("ignore")

    counts = Counter()
    for op in op_db:
        if not re.search(options.only, op.full_name) or UNREPEATABLE.search(op.name):
            continue
        for dtype in (getattr(torch, name) for name in options.dtypes):
            if not op.supports_dtype(dtype, device) or (options.gradients and not op.supports_autograd):
                continue
            samples = list(op.sample_inputs(device, dtype, requires_grad=options.gradients))
            random.Random(options.seed).shuffle(samples)
            counts.update(judge(op, sample, options) for sample in samples[: options.samples])
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
