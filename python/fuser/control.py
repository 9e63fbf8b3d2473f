"""Keeping operations apart, and holding a function to a number of kernels."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from fuser.explanation import Explanation, explain
from fuser.lowering.rules import rule
from fuser.lowering.value import Value, apply


@torch.library.custom_op("fuser::barrier", mutates_args=())
def _barrier(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


_barrier.register_fake(torch.empty_like)
_barrier.register_autograd(lambda _, gradient: _barrier(gradient))


@rule(torch.ops.fuser.barrier.default)
def _lower_barrier(x: Value) -> Value:
    return apply("barrier", x)


def barrier(x: torch.Tensor) -> torch.Tensor:
    """A copy of `x` that is written to memory: no kernel both computes and reads it. So is its gradient."""
    copy: torch.Tensor = _barrier(x)
    return copy


def assert_max_kernels(
    limit: int, fn: Callable[..., Any], /, *args: Any, compile_kwargs: Mapping[str, Any] | None = None, **kwargs: Any
) -> Explanation:
    """Raises AssertionError, with the reasons, if `fn(*args, **kwargs)` takes more than `limit` kernels on a GPU.

    As `explain`, it needs no GPU and includes backward graphs. A fallback counts as a kernel. Matrix products,
    convolutions and attention do not count.
    """
    __tracebackhide__ = True  # for pytest
    explanation = explain(fn, *args, compile_kwargs=compile_kwargs, **kwargs)
    if not explanation:
        raise AssertionError("nothing was compiled, so the kernels cannot be counted")
    count = sum(kernel.device != "cpu" for program in explanation for kernel in program.kernels)
    fallbacks = sum(len(program.fallbacks) for program in explanation)
    if count + fallbacks > limit:
        found = f"{count + fallbacks} kernels" + (f", of which {fallbacks} in fallbacks" if fallbacks else "")
        raise AssertionError(f"expected at most {limit}, but found {found}\n\n{explanation}")
    return explanation
