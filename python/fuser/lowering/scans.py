"""Rules that need a cumulative sum or product."""

import functools
import math

import torch

from fuser.lowering.rules import Result, aten, rule, rule_with_result
from fuser.lowering.scalars import UnsupportedError, ceil_divide
from fuser.lowering.value import Value, apply, where

# One block scans a row, or a strip of neighbouring rows. Few long ones are cut into chunks, so that more blocks work.
_FEW_BLOCKS = 64
_STRIP = 8
_CHUNK = 4096  # elements of a block
_LEAST_CHUNKS = 16

_IDENTITY = {"sum": 0, "prod": 1}
_COMBINATION = {"sum": "add", "prod": "mul"}


def _scan(op: str, x: Value, axis: int, may_cut: bool = True) -> Value:
    length, usual = x.shape[axis], x.builder.scalars.usual
    strip = min(usual(math.prod(x.shape[axis + 1 :])), _STRIP)
    chunk, blocks = _CHUNK // strip, usual(math.prod(x.shape)) // usual(length) // strip
    if not may_cut or blocks >= _FEW_BLOCKS or usual(length) <= _LEAST_CHUNKS * chunk:
        return x.builder.add(f"cum{op}", [x], x.shape, dim=axis)
    count = ceil_divide(length, chunk)
    padded = x.pad_along(axis, 0, count * chunk - length, _IDENTITY[op])
    chunks = padded.reshape((*x.shape[:axis], count, chunk, *x.shape[axis + 1 :]))
    totals = _scan(op, chunks.reduce(op, [axis + 1]), axis, may_cut=False)
    before = totals.pad_along(axis, 1, -1, _IDENTITY[op]).unsqueeze(axis + 1)
    # Each chunk's first element takes in the earlier chunks. Added afterwards, they would cost another pass.
    is_first = x.builder.arange(chunk).along(axis + 1, chunks.rank).eq(0)
    scanned = _scan(op, where(is_first, apply(_COMBINATION[op], before, chunks), chunks), axis + 1, may_cut=False)
    return scanned.reshape(padded.shape).narrow(axis, 0, length)


def _cumulative(op: str, result: Result, x: Value, dim: int, dtype: torch.dtype | None = None) -> Value:
    x = x.to(result.dtype)
    return x if x.rank == 0 or 0 in x.shape else _scan(op, x.widened(), x.axis(dim))


@rule(aten.masked_scatter.default)
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    if 0 in source.shape or 0 in x.shape:
        raise UnsupportedError("an operand is empty")
    mask = mask.expand(x.shape).reshape([math.prod(x.shape)])
    positions = where(mask, _scan("sum", mask.to(torch.int64), 0) - 1, 0)
    taken = source.reshape([math.prod(source.shape)]).gather(0, positions)
    return where(mask.reshape(x.shape), taken.reshape(x.shape), x)


rule_with_result(aten.cumsum.default)(functools.partial(_cumulative, "sum"))
rule_with_result(aten.cumprod.default)(functools.partial(_cumulative, "prod"))
