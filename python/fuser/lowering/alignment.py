"""Pads large matrix products to extents at which cuBLAS can use its tensor-core kernels."""

from typing import Any

import torch

from fuser.lowering.rules import aten

_ALIGNED_BYTES = 16
_PADDED_BYTES = 128
# A product that is smaller in any direction takes less time than the copies would.
_LEAST_EXTENT = 256


def _shortfall(extent: int | torch.SymInt, matrix: torch.Tensor) -> int:
    size = matrix.element_size()
    return -extent % (_PADDED_BYTES // size) if isinstance(extent, int) and extent * size % _ALIGNED_BYTES else 0


def _is_column_major(matrix: torch.Tensor) -> bool:
    return isinstance(stride := matrix.stride(0), int) and stride == 1


def _padded(matrix: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    if rows == columns == 0:
        return matrix
    if _is_column_major(matrix):
        # Padded as it lies in memory, a matrix and its transpose share one copy.
        return aten.constant_pad_nd(matrix.t(), [0, rows, 0, columns]).t()  # type: ignore[no-any-return]
    return aten.constant_pad_nd(matrix, [0, columns, 0, rows])  # type: ignore[no-any-return]


def _product(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor | None = None, **scales: Any) -> Any:
    (rows, depth), columns = a.shape, b.size(1)
    usual = [extent if isinstance(extent, int) else extent.node.hint or 0 for extent in (rows, depth, columns)]
    if a.dtype not in (torch.float16, torch.bfloat16) or min(usual) < _LEAST_EXTENT:
        return NotImplemented
    # Only an extent along which some operand is contiguous matters.
    more_rows = _shortfall(rows, a) if _is_column_major(a) else 0
    more_depth = _shortfall(depth, a) if _is_column_major(b) or not _is_column_major(a) else 0
    more_columns = _shortfall(columns, a)
    if not (more_rows or more_depth or more_columns) or (bias is not None and bias.shape != (columns,)):
        return NotImplemented
    a, b = _padded(a, more_rows, more_depth), _padded(b, more_depth, more_columns)
    if bias is None:
        product = aten.mm(a, b)
    else:
        product = aten.addmm(aten.constant_pad_nd(bias, [0, more_columns]), a, b, **scales)
    return (
        product[:rows, :columns].clone(memory_format=torch.contiguous_format) if more_rows or more_columns else product
    )


def _product_with_bias(bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, **scales: Any) -> Any:
    return _product(a, b, bias, **scales)


DECOMPOSITIONS: dict[Any, Any] = {
    aten.mm.default: _product,
    aten.addmm.default: _product_with_bias,
}
