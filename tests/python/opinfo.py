#!/usr/bin/env python3
"""Run PyTorch's own operator samples through the backend, and compare each with eager.

    opinfo.py [--only REGEX] [--dtypes float32 int64] [--samples N] [--gradients] [--dynamic] [--generated]

On the CPU the reference executor runs the IR, unless FUSER_EXECUTOR names another. Prints each sample that is wrong,
the operators that fell back, and how many samples were generated, fell back, and failed.
"""

import argparse
import logging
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
    """The results, and the gradients if they are wanted."""
    torch.manual_seed(0)
    results = function(sample.input, *sample.args, **sample.kwargs)
    arguments = [t for t in tree_leaves((sample.input, sample.args, sample.kwargs)) if isinstance(t, torch.Tensor)]
    outputs = [t for t in tree_leaves(results) if isinstance(t, torch.Tensor) and t.requires_grad]
    wanted = [t for t in arguments if t.requires_grad]
    found = ()
    if gradients and outputs and wanted:
        # Eighths are the same in every type.
        seeds = [(torch.randint(-16, 17, t.shape) / 8).to(t.device, t.dtype) for t in outputs]
        found = torch.autograd.grad(outputs, wanted, seeds, allow_unused=True, materialize_grads=True)
    return tree_map_only(torch.Tensor, torch.clone, (tree_leaves(results), found))


def widened(sample):
    def widen(thing):
        if isinstance(thing, torch.Tensor) and thing.is_floating_point():
            return thing.detach().double().requires_grad_(thing.requires_grad)
        return thing

    return sample.transform(widen)


def assert_as_exact(actual, expected, exact):
    """Where sums cancel, eager's own rounding shows. What is as near to the float64 result as eager's is right too."""
    for own, eagers, truth in zip(*map(tree_leaves, (actual, expected, exact)), strict=True):
        if isinstance(own, torch.Tensor) and own.is_floating_point() and own.numel() > 0:
            assert (own.dtype, own.shape) == (eagers.dtype, eagers.shape)
            assert own.isfinite().equal(eagers.isfinite())
            own_error, eager_error, scale = (
                t.where(own.isfinite(), 0).abs().max() for t in (own - truth, eagers - truth, truth)
            )
            assert own_error <= 2 * max(eager_error, scale * torch.finfo(own.dtype).eps)
            own, eagers = (t.where(~own.isfinite(), 0) for t in (own, eagers))
        torch.testing.assert_close(own, eagers, equal_nan=True)


def matches(op, sample, backend, options):
    """Raises if the compiled operator differs from eager."""
    torch.compiler.reset()
    # Our random numbers are not eager's. test_randomness.py checks their distributions.
    settings = {"backend": backend, "options": {"fallback_random": True} if backend == "fuser" else None}
    compiled = torch.compile(lambda *args, **kwargs: op.op(*args, **kwargs), dynamic=options.dynamic, **settings)
    actual, expected = (outcome(function, sample, options.gradients) for function in (compiled, op.op))
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True)
    except AssertionError as difference:
        try:
            assert_as_exact(actual, expected, outcome(op.op, widened(sample), options.gradients))
        except Exception:
            raise difference from None


def judge(op, sample, options, fallbacks):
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
    handed_back = {name for program in programs for name in program.fallbacks}
    fallbacks.update(handed_back)
    return "fell back" if handed_back else "generated"


def parse(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression on the name")
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--samples", type=int, default=10, help="at most this many for an operator and a type")
    parser.add_argument("--share", type=float, default=1, help="of the operators, chosen by the seed")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), help="take the Kth of every N operators")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--dynamic", action="store_true")
    parser.add_argument("--generated", action="store_true", help="leave an operator whose first two samples are not")
    return parser.parse_args(arguments)


def run(options, device):
    """How many samples got each verdict, and in how many each operator fell back."""
    counts, fallbacks = Counter(), Counter()
    for op in op_db[options.part[0] :: options.part[1]]:
        chance = random.Random(f"{options.seed} {op.full_name}")
        if not re.search(options.only, op.full_name) or UNREPEATABLE.search(op.name) or chance.random() > options.share:
            continue
        for dtype in (getattr(torch, name) for name in options.dtypes):
            if not op.supports_dtype(dtype, device) or (options.gradients and not op.supports_autograd):
                continue
            samples = list(op.sample_inputs(device, dtype, requires_grad=options.gradients))
            chance.shuffle(samples)
            verdicts = []
            for sample in samples[: options.samples]:
                verdicts.append(judge(op, sample, options, fallbacks))
                if options.generated and len(verdicts) == 2 and "generated" not in verdicts:
                    break
            counts.update(verdicts)
    return counts, fallbacks


def main():
    executor = os.environ.setdefault("FUSER_EXECUTOR", "cuda" if torch.cuda.is_available() else "reference")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    counts, fallbacks = run(parse(), "cuda" if executor == "cuda" else "cpu")
    print("fell back:", ", ".join(f"{name} {count}" for name, count in sorted(fallbacks.items())))
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
