"""Rules for reductions."""

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import torch

from fuser.lowering.pointwise import power
from fuser.lowering.rules import aten, formula, prims, rule
from fuser.lowering.scalars import Scalar, UnsupportedError
from fuser.lowering.value import Value, apply, where

Dims: TypeAlias = int | Sequence[int] | None


def reduce(op: str, x: Value, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Value:
    return x.to(dtype).reduce(op, x.axes(dim), keepdim)


def _test(op: str, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
    # Unlike the other reductions, these take an empty list to mean no dims.
    return x.ne(0) if dim in ([], ()) else reduce(op, x, dim, keepdim)


def _with_position(op: str, x: Value, dim: int, keepdim: bool = False) -> tuple[Value, Value]:
    return reduce(f"a{op}", x, dim, keepdim), reduce(f"arg{op}", x, dim, keepdim)


def _primitive(op: str, x: Value, dims: Dims, output_dtype: torch.dtype | None = None) -> Value:
    return x.to(output_dtype) if dims in ([], ()) else reduce(op, x, dims, dtype=output_dtype)


def _register_families() -> None:
    for op in ("sum", "prod", "mean", "amax", "amin", "argmax", "argmin"):
        rule(getattr(aten, op))(functools.partial(reduce, op))
    for op in ("sum", "prod", "amax", "amin"):
        rule(getattr(prims, op))(functools.partial(_primitive, op))
    for op in ("any", "all"):
        rule(getattr(aten, op))(functools.partial(_test, op))
    for op in ("max", "min"):
        rule(getattr(aten, op).default)(functools.partial(reduce, f"a{op}"))
        rule(getattr(aten, op).dim)(functools.partial(_with_position, op))


_register_families()


@rule(aten.aminmax)
def aminmax(x: Value, dim: int | None = None, keepdim: bool = False) -> tuple[Value, Value]:
    return reduce("amin", x, dim, keepdim), reduce("amax", x, dim, keepdim)


@rule(aten.var.correction)
def var(x: Value, dim: Dims = None, correction: Scalar | None = None, keepdim: bool = False) -> Value:
    return x.reduce("var", x.axes(dim), keepdim, correction)


@rule(aten.std.correction)
def std(x: Value, dim: Dims = None, correction: Scalar | None = None, keepdim: bool = False) -> Value:
    return apply("sqrt", var(x.widened(), dim, correction, keepdim))


@rule(aten.var_mean.correction)
def var_mean(
    x: Value, dim: Dims = None, correction: Scalar | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    return var(x, dim, correction, keepdim), reduce("mean", x, dim, keepdim)


@rule(aten.std_mean.correction)
def std_mean(
    x: Value, dim: Dims = None, correction: Scalar | None = None, keepdim: bool = False
) -> tuple[Value, Value]:
    variance, mean = var_mean(x.widened(), dim, correction, keepdim)
    return apply("sqrt", variance), mean


@formula(aten.logsumexp.default)
def logsumexp(x: Value, dim: Dims, keepdim: bool = False) -> Value:
    """With the reductions of a softmax, so that the two share them and a long row takes one pass."""
    if 0 in x.shape:
        return apply("log", reduce("sum", x, dim, keepdim))
    largest = reduce("amax", x, dim, keepdim=True)
    total = largest + apply("log", reduce("sum", apply("exp", x - largest), dim, keepdim=True))
    shape = [size for axis, size in enumerate(total.shape) if keepdim or axis not in x.axes(dim)]
    return where(apply("isinf", largest), largest, total).reshape(shape)


@rule(aten.linalg_vector_norm)
def vector_norm(
    x: Value, ord: Scalar = 2, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Value:
    if not isinstance(ord, int | float):
        raise UnsupportedError("its order is symbolic")
    x = x.to(dtype).widened()
    if ord == 0:
        return reduce("sum", x.ne(0), dim, keepdim)
    if math.isinf(ord):
        return reduce("amax" if ord > 0 else "amin", apply("abs", x), dim, keepdim)
    if all(x.shape[axis] == 1 for axis in x.axes(dim)):
        # The norm of one element cannot overflow.
        return reduce("sum", apply("abs", x), dim, keepdim)
    return power(reduce("sum", power(x if ord == 2 else apply("abs", x), ord), dim, keepdim), 1 / ord)
