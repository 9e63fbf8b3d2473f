"""From a functional ATen graph to the IR."""

from fuser.lowering import (  # noqa: F401  (each fills in its part of the table of rules)
    activations,
    addresses,
    bits,
    borders,
    creation,
    foreach,
    indexing,
    losses,
    norms,
    pointwise,
    pooling,
    randomness,
    reductions,
    resampling,
    scans,
    scatters,
    views,
)
from fuser.lowering.builder import Settings
from fuser.lowering.decompositions import decompositions
from fuser.lowering.devices import Placement
from fuser.lowering.library import Fallback, operators_in
from fuser.lowering.partition import partition
from fuser.lowering.scalars import UnsupportedError
from fuser.lowering.translate import Translation, translate

__all__ = [
    "Fallback",
    "Placement",
    "Settings",
    "Translation",
    "UnsupportedError",
    "decompositions",
    "operators_in",
    "partition",
    "translate",
]
