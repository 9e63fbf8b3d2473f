"""Changes to Dynamo's graph that give PyTorch's libraries quicker work. Autograd comes later, so gradients follow."""

from torch.fx import GraphModule

from fuser.rewrites.attention import simplify_attention
from fuser.rewrites.images import (
    keep_interpolation_channels_last,
    keep_interpolation_whole,
    multiply_patches,
    repeat_nearest_pixels,
    wrap_circular_pads,
)
from fuser.rewrites.projections import merge_projections


def rewrite(module: GraphModule) -> None:
    simplify_attention(module.graph)
    merge_projections(module.graph)
    multiply_patches(module.graph)
    keep_interpolation_channels_last(module.graph)
    repeat_nearest_pixels(module.graph)
    keep_interpolation_whole(module.graph)
    wrap_circular_pads(module.graph)
    module.recompile()
