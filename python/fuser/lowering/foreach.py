"""Rules for operators on lists of tensors. Each applies the rule for one tensor; the scheduler packs the results."""

from fuser.lowering import creation, pointwise, reductions  # noqa: F401  (their rules are reused here)
from fuser.lowering.rules import RULES, Rule, aten, register

_SAME_NAMES = """
    add sub mul div pow maximum minimum clamp_min clamp_max lerp addcmul addcdiv copy zero max neg abs sign floor ceil
    trunc round frac reciprocal sqrt rsqrt exp expm1 log log2 log10 log1p sigmoid sin cos tan asin acos atan sinh cosh
    tanh erf erfc lgamma
"""


def _register_lists() -> None:
    for name in _SAME_NAMES.split():
        single = getattr(aten, name)
        overload = next(
            getattr(single, kind) for kind in ("Tensor", "Tensor_Tensor", "default") if hasattr(single, kind)
        )
        register((getattr(aten, f"_foreach_{name}"),), Rule(RULES[overload].build, per_element=True))
    register((aten._foreach_norm,), Rule(RULES[aten.linalg_vector_norm.default].build, per_element=True))
    # These take their scalars as one vector on the host.
    del RULES[aten._foreach_addcmul.Tensor], RULES[aten._foreach_addcdiv.Tensor]


_register_lists()
