"""Rules that need a cumulative sum or product. Each position reduces a masked copy of its own short chunk."""

import functools
import math

import torch

from fuser.lowering.rules import Result, aten, rule, rule_with_result
from fuser.lowering.scalars import UnsupportedError, ceil_divide
from fuser.lowering.value import Value, apply, where

_CHUNK = 32
# So much quadratic work takes less time than the further launches that chunks need.
_SMALL_WORK = 1 << 23
# A symbolic length may grow after the trace, so it is divided this often in any case.
_SYMBOLIC_LEVELS = 2

_IDENTITY = {"sum": 0, "prod": 1}
_COMBINATION = {"sum": "add", "prod": "mul"}


def _scan_directly(op: str, x: Value, axis: int, inclusive: bool) -> Value:
    positions = x.builder.arange(x.shape[axis])
    own, other = positions.along(axis, x.rank + 1), positions.along(axis + 1, x.rank + 1)
    return where(other <= own if inclusive else other < own, x.unsqueeze(axis), _IDENTITY[op]).reduce(op, [axis + 1])


def _scan(op: str, x: Value, axis: int, inclusive: bool = True, level: int = 0) -> Value:
    length, usual = x.shape[axis], x.builder.scalars.usual
    is_small = usual(length) <= 2 * _CHUNK or usual(math.prod(x.shape) * length) <= _SMALL_WORK
    if is_small and (isinstance(length, int) or level >= _SYMBOLIC_LEVELS):
        return _scan_directly(op, x, axis, inclusive)
    count = ceil_divide(length, _CHUNK)
    padded = x.pad_along(axis, 0, count * _CHUNK - length, _IDENTITY[op])
    chunks = padded.reshape((*x.shape[:axis], count, _CHUNK, *x.shape[axis + 1 :]))
    before = _scan(op, chunks.reduce(op, [axis + 1]), axis, False, level + 1).unsqueeze(axis + 1)
    scanned = apply(_COMBINATION[op], before, _scan_directly(op, chunks, axis + 1, inclusive))
    return scanned.reshape(padded.shape).narrow(axis, 0, length)


def _cumulative(op: str, result: Result, x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    x = x.to(result.dtype)
    return x if x.rank == 0 or 0 in x.shape else _scan(op, x.widened(), x.axis(dim))


@rule(aten.masked_scatter.default)
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    if 0 in source.shape or 0 in x.shape:
        raise UnsupportedError("an operand is empty")
    mask = mask.expand(x.shape).reshape([math.prod(x.shape)])
    positions = where(mask, _scan("sum", mask.to(torch.int64), 0, inclusive=False), 0)
    taken = source.reshape([math.prod(source.shape)]).gather(0, positions)
    return where(mask.reshape(x.shape), taken.reshape(x.shape), x)


rule_with_result(aten.cumsum.default)(functools.partial(_cumulative, "sum"))
rule_with_result(aten.cumprod.default)(functools.partial(_cumulative, "prod"))
