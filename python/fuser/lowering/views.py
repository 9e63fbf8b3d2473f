"""Rules for operators that only move elements: views, their gradients, padding and concatenation."""

from collections.abc import Sequence
from typing import Any

import sympy
from torch.utils._sympy.functions import Max, Min

from fuser.lowering.rules import RULES, Result, Rule, aten, prims, register, rule, rule_with_result, view_rule
from fuser.lowering.scalars import Scalar, Selected, Size, UnsupportedError, plain
from fuser.lowering.value import Value, apply, where

# Past any extent, and far enough from 2^63 for arithmetic.
_FAR = 1 << 60
# Of a cat: each part is code to compile, and each length that varies apart is a term in all later positions.
_MOST_PARTS, _MOST_VARYING = 1024, 32


@view_rule(aten.alias, aten.detach, aten.lift_fresh, prims.view_of)
def alias(_: Result, x: Value) -> Value:
    return x


@view_rule(
    aten.view.default,
    aten.reshape.default,
    aten._unsafe_view,
    aten.squeeze,
    aten.unsqueeze,
    prims.squeeze,
    prims.split_dim,
    prims.collapse_view,
)
def reshape(result: Result, x: Value, *_: Any) -> Value:
    return x.reshape(result.shape)


@view_rule(aten.expand)
def expand(result: Result, x: Value, size: Any, implicit: bool = False) -> Value:
    return x.expand(result.shape)


@view_rule(prims.broadcast_in_dim)
def broadcast_in_dim(result: Result, x: Value, shape: Any, dims: Sequence[int]) -> Value:
    sizes = dict(zip(dims, x.shape, strict=True))
    return x.reshape([sizes.get(dim, 1) for dim in range(len(shape))]).expand(result.shape)


@view_rule(aten.permute, prims.transpose)
def permute(_: Result, x: Value, dims: Sequence[int]) -> Value:
    return x.permute([x.axis(dim) for dim in dims])


@view_rule(aten.transpose.int, aten.t)
def transpose(_: Result, x: Value, first: int = 0, second: int = -1) -> Value:
    swapped = {x.axis(first): x.axis(second), x.axis(second): x.axis(first)}
    return x.permute([swapped.get(dim, dim) for dim in range(x.rank)])


def _bounded(position: Size | None) -> Size | None:
    return max(-_FAR, min(position, _FAR)) if isinstance(position, int) else position


@view_rule(aten.slice.Tensor)
def slice_of(
    result: Result, x: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Value:
    start, stop = _bounded(start), _bounded(end)
    if start in (None, 0) and stop in (None, _FAR) and step == 1:
        return x
    stop, step = None if stop == _FAR else stop, None if step == 1 else _bounded(step)
    return x.builder.add("slice", [x], result.shape, dim=x.axis(dim), start=start, stop=stop, step=step)


def _has_known_sign(position: Size) -> bool:
    value = sympy.sympify(position)
    return bool(value.is_nonnegative or value.is_negative)


def _from_start(position: Size, size: Size) -> Size:
    """A position that may count from the end."""
    if not _has_known_sign(position):
        raise UnsupportedError(f"the sign of {position} is not known")
    return position + size if sympy.sympify(position).is_negative else position


def _selected(index: Size, size: Size) -> Size:
    return _from_start(index, size) if _has_known_sign(index) else Selected(index, size)


@view_rule(aten.select.int)
def select(result: Result, x: Value, dim: int, index: Size) -> Value:
    return x.narrow(x.axis(dim), _selected(index, x.shape[dim]), 1).reshape(result.shape)


def _pieces(x: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
    pieces: list[Value] = []
    start: Size = 0
    for length in lengths:
        pieces.append(x.narrow(axis, start, length))
        start += length
    return pieces


@view_rule(aten.split_with_sizes, aten.unsafe_split_with_sizes)
def split_with_sizes(_: Result, x: Value, lengths: Sequence[Size], dim: int = 0) -> list[Value]:
    return _pieces(x, x.axis(dim), lengths)


@view_rule(aten.split.Tensor, aten.unsafe_split.Tensor)
def split(_: Result, x: Value, length: Size, dim: int = 0) -> list[Value]:
    usual = x.builder.scalars.usual
    # Dynamo guards the number of pieces.
    whole = max(usual(x.shape[dim]) - 1, 0) // max(usual(length), 1)
    return _pieces(x, x.axis(dim), [length] * whole + [x.shape[dim] - length * whole])


@view_rule(aten.unbind.int)
def unbind(result: Result, x: Value, dim: int = 0) -> list[Value]:
    count = x.builder.scalars.usual(x.shape[dim])
    return [piece.reshape(result.shape) for piece in _pieces(x, x.axis(dim), [1] * count)]


def _register_copying_forms() -> None:
    for name in ("view", "squeeze", "unsqueeze", "expand", "permute", "transpose", "t", "slice", "select", "unbind"):
        view, copying = getattr(aten, name), getattr(aten, f"{name}_copy")
        for overload in set(view.overloads()) & set(copying.overloads()):
            if entry := RULES.get(getattr(view, overload)):
                register((getattr(copying, overload),), Rule(entry.build))


_register_copying_forms()


@rule(aten.flip, prims.rev)
def flip(x: Value, dims: Sequence[int]) -> Value:
    return x.builder.add("flip", [x], x.shape, dims=x.axes(dims)) if dims and x.rank else x


@rule(aten.repeat)
def repeat(x: Value, repeats: Sequence[Size]) -> Value:
    pairs = list(zip(repeats, (1,) * (len(repeats) - x.rank) + x.shape, strict=True))
    tiles = x.reshape([part for _, size in pairs for part in (1, size)])
    return tiles.expand([part for pair in pairs for part in pair]).reshape([count * size for count, size in pairs])


@rule(aten.constant_pad_nd)
def constant_pad(x: Value, amounts: Sequence[Size], value: Scalar = 0) -> Value:
    untouched = [0] * (x.rank - len(amounts) // 2)
    return x.pad([*untouched, *amounts[-2::-2]], [*untouched, *amounts[::-2]], value)


@rule_with_result(aten.cat.default, prims.cat)
def cat(result: Result, parts: Sequence[Value], dim: int = 0) -> Value:
    # An empty vector may stand among tensors of any rank.
    parts = [part.to(result.dtype) for part in parts if 0 not in part.shape]
    if len(parts) <= 1:
        return parts[0] if parts else result.builder.full(result.shape, 0, result.dtype)
    varying = {part.shape[dim] for part in parts if not isinstance(part.shape[dim], int)}
    if len(parts) > _MOST_PARTS or len(varying) > _MOST_VARYING:
        raise UnsupportedError(f"it has {len(parts)} parts")
    return result.builder.add("cat", parts, result.shape, dim=parts[0].axis(dim))


@rule_with_result(aten.stack)
def stack(result: Result, parts: Sequence[Value], dim: int = 0) -> Value:
    return cat(result, [part.unsqueeze(dim % len(result.shape)) for part in parts], dim)


def _spread(x: Value, axis: int, size: Size, start: Size, step: Size) -> Value:
    """`x` at every `step`th place from `start` of an axis of `size` places, and zero at the others."""
    if step != 1:
        # With the start's remainder inside each step, slices that interleave use an element at the same position.
        lead = start % step if isinstance(start, int) and isinstance(step, int) else 0
        steps = x.unsqueeze(axis + 1).pad_along(axis + 1, lead, step - 1 - lead)
        x, start = steps.reshape(x.resized(axis, x.shape[axis] * step)), start - lead
    return x.pad_along(axis, start, size - start - x.shape[axis])


def _slice_start(start: Size | None, size: Size) -> Size:
    return plain(Max(0, Min(_from_start(_bounded(start) or 0, size), size)))


@rule(aten.slice_backward)
def slice_backward(grad: Value, sizes: Sequence[Size], dim: int, start: Size, end: Size, step: Size) -> Value:
    return _spread(grad, grad.axis(dim), sizes[dim], _slice_start(start, sizes[dim]), step)


@rule(aten.slice_scatter)
def slice_scatter(
    x: Value, part: Value, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Value:
    axis, size = x.axis(dim), x.shape[dim]
    if part.shape == x.shape:
        return part
    start = _slice_start(start, size)
    offset = x.builder.arange(size).along(axis, x.rank) - start
    inside = (offset >= 0) & (offset < part.shape[axis] * step)
    if step != 1:
        inside &= apply("fmod", offset, step).eq(0)
    return where(inside, _spread(part.to(x.dtype), axis, size, start, step), x)


def _at_index(part: Value, axis: int, size: Size, index: Size, otherwise: Value | Scalar) -> Value:
    chosen = part.builder.arange(size).along(axis, part.rank + 1).eq(_selected(index, size))
    return where(chosen, part.unsqueeze(axis) if part.rank else part, otherwise)


@rule(aten.select_scatter)
def select_scatter(x: Value, part: Value, dim: int, index: Size) -> Value:
    return _at_index(part.to(x.dtype), x.axis(dim), x.shape[dim], index, x)


@rule(aten.select_backward)
def select_backward(grad: Value, sizes: Sequence[Size], dim: int, index: Size) -> Value:
    return _at_index(grad, dim % len(sizes), sizes[dim], index, 0)
