#!/usr/bin/env python3
"""Run edge cases through a torch.compile backend and compare each with eager PyTorch.

    run.py --device cuda                          on a GPU
    FUSER_EXECUTOR=emulator run.py --device cpu   the same generated kernels, without one

Compared: values, dtypes, shapes, strides of dense outputs, the inputs after the call and
whether autograd knows that they changed, which outputs share memory with which inputs, and
that outputs are ordinary tensors. With the fuser backend, a case also fails if one of its
operators was handed back to PyTorch.
"""

import argparse
import importlib
import re
import sys

import torch
from torch.utils._pytree import tree_leaves


def tensors(tree):
    return [t for t in tree_leaves(tree) if isinstance(t, torch.Tensor)]


def sharing(outputs, inputs):
    def address(t):
        return t.untyped_storage().data_ptr()

    return [[o.numel() > 0 and address(o) == address(i) for i in tensors(inputs)] for o in tensors(outputs)]


def changed(inputs):
    return [t._version > 0 for t in tensors(inputs)]


def layout(t):
    return [stride for size, stride in zip(t.shape, t.stride(), strict=False) if size > 1 and t.numel() > 0]


def compare(case, backend, device):
    torch._dynamo.reset()
    torch.manual_seed(0)
    fn, expected_calls = case.build(device)
    torch.manual_seed(0)
    _, calls = case.build(device)
    compiled = torch.compile(fn, backend=backend, dynamic=case.dynamic)
    for args, expected_args in zip(calls, expected_calls, strict=False):
        outputs = compiled(*args)
        if case.holds:
            assert case.holds(outputs), "the case's own condition does not hold"
            continue
        expected = fn(*expected_args)
        torch.testing.assert_close(outputs, expected, equal_nan=True, **case.tolerance)
        torch.testing.assert_close(args, expected_args, equal_nan=True, **case.tolerance)
        assert sharing(outputs, args) == sharing(expected, expected_args), "aliasing differs"
        assert [layout(t) for t in tensors(outputs)] == [layout(t) for t in tensors(expected)], "strides differ"
        assert changed(args) == changed(expected_args), "version counters differ"
        assert all(t.untyped_storage().resizable() for t in tensors(outputs)), "an output is not PyTorch's own memory"
    if backend == "fuser":
        programs = importlib.import_module("fuser").programs()
        assert programs, "nothing was compiled"
        assert not programs[-1].fallbacks, f"fell back: {programs[-1].fallbacks}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--backend", default="fuser")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--only", default="", help="a regular expression on the name")
    parser.add_argument("--cases", default="cases", help="the module that holds them")
    options = parser.parse_args()

    passed = failed = 0
    for name, case in importlib.import_module(options.cases).CASES.items():
        if not re.search(options.only, name) or (case.gpu_only and options.device == "cpu"):
            continue
        try:
            compare(case, options.backend, options.device)
            passed += 1
        except Exception as error:
            failed += 1
            print(f"FAILED {name}: {type(error).__name__}: {' '.join(str(error).split())[:240]}", flush=True)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main())
