"""Changes to Dynamo's graph that give PyTorch's libraries quicker work. Autograd comes later, so gradients follow."""

from torch.fx import GraphModule

from fuser.rewrites.attention import simplify_attention
from fuser.rewrites.images import keep_interpolation_whole, multiply_patches
from fuser.rewrites.projections import merge_projections


def rewrite(module: GraphModule) -> None:
    for change in (simplify_attention, merge_projections, multiply_patches, keep_interpolation_whole):
        change(module.graph)
    module.recompile()
