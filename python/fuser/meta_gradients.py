"""Lets meta tensors be traced with the gradients that GPU tensors have."""

import contextlib
from collections.abc import Iterator

from torch._C import DispatchKey
from torch._decomp import global_decomposition_table
from torch._ops import OpOverload


@contextlib.contextmanager
def with_meta_gradients() -> Iterator[None]:
    """Some composite operators, such as `nll_loss` and `var`, have a meta kernel that autograd cannot enter."""
    operators = {operator for table in global_decomposition_table.values() for operator in table}
    hidden = {
        operator: operator.py_kernels.pop(DispatchKey.Meta)
        for operator in operators
        if isinstance(operator, OpOverload)
        and DispatchKey.Meta in operator.py_kernels
        and operator.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd)
    }
    for operator in hidden:
        operator._dispatch_cache.clear()
    try:
        yield
    finally:
        for operator, kernel in hidden.items():
            operator.py_impl(DispatchKey.Meta)(kernel)
