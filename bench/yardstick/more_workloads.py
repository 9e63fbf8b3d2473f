"""More pieces of current models, in the form of workloads.py: `measure.py --workloads more_workloads`."""

import torch
import torch.nn.functional as F

from workloads import BF16, F32, FP8, Inputs, rms_norm, rotate

__all__ = ["WORKLOADS", "Inputs"]
WORKLOADS = {}


def workload(build):
    WORKLOADS[build.__name__] = ("more", build)
    return build


# Diffusion


@workload
def dit_gate_and_modulate(i):
    def fn(x, attended, gate, shift, scale):
        x = x + gate[:, None] * attended
        return x, F.layer_norm(x, [1152], eps=1e-6) * (1 + scale[:, None]) + shift[:, None]

    batch = i.batch(32)
    return fn, (i.normal(batch, 1024, 1152), i.normal(batch, 1024, 1152), *(i.normal(batch, 1152) for _ in range(3)))


@workload
def dit_modulate_backward(i):
    def fn(dy, x, mean, rstd, scale):
        normed, scaled = (x - mean) * rstd, dy.float() * (1 + scale[:, None])
        dx = (scaled - scaled.mean(-1, keepdim=True) - normed * (scaled * normed).mean(-1, keepdim=True)) * rstd
        return dx.to(x.dtype), (dy * normed).sum(1).to(x.dtype), dy.sum(1)

    rows = (i.batch(32), 1024)
    statistics = i.normal(*rows, 1, dtype=F32), i.positive(*rows, 1)
    return fn, (i.normal(*rows, 1152), i.normal(*rows, 1152), *statistics, i.normal(rows[0], 1152))


@workload
def unet_groupnorm_channels_last(i):
    def fn(x, time, w, b):
        return F.silu(F.group_norm(x + time[:, :, None, None], 32, w, b))

    x = i.normal(i.batch(16), 640, 64, 64).contiguous(memory_format=torch.channels_last)
    return fn, (x, i.normal(x.size(0), 640), i.normal(640), i.normal(640))


@workload
def guided_sampler_step(i):
    def fn(noise, latent):
        free, guided = noise.float().chunk(2)
        mixed = free + 7.5 * (guided - free)
        mixed = mixed * guided.std((1, 2, 3), keepdim=True) / mixed.std((1, 2, 3), keepdim=True)
        return 0.9 * (latent - 0.6 * mixed) / 0.8 + 0.43 * mixed

    batch = i.batch(256)
    return fn, (i.normal(2 * batch, 4, 128, 128), i.normal(batch, 4, 128, 128, dtype=F32))


@workload
def unet_upsample_and_join(i):
    def fn(x, skip):
        return torch.cat((F.interpolate(x, scale_factor=2), skip), 1)

    batch = i.batch(16)
    return fn, (i.normal(batch, 256, 64, 64), i.normal(batch, 128, 128, 128))


# Vision


@workload
def convnext_response_norm(i):
    def fn(x, gamma, beta):
        x = F.gelu(x)
        size = torch.linalg.vector_norm(x.float(), dim=(1, 2), keepdim=True)
        return (gamma * (x * (size / (size.mean(-1, keepdim=True) + 1e-6))) + beta + x).to(x.dtype)

    return fn, (i.normal(i.batch(128), 28, 28, 768), i.normal(768), i.normal(768))


@workload
def layernorm_channels_first(i):
    def fn(x, w, b):
        return F.layer_norm(x.permute(0, 2, 3, 1), [192], w, b).permute(0, 3, 1, 2).contiguous()

    return fn, (i.normal(i.batch(128), 192, 56, 56), i.normal(192), i.normal(192))


@workload
def swin_norm_shift_windows(i):
    def fn(x, w, b):
        x = F.layer_norm(x, [96], w, b).roll((-3, -3), (1, 2))
        return x.view(-1, 8, 7, 8, 7, 96).transpose(2, 3).reshape(-1, 49, 96)

    return fn, (i.normal(i.batch(256), 56, 56, 96), i.normal(96), i.normal(96))


@workload
def normalize_and_patchify(i):
    def fn(images, mean, std):
        x = ((images.permute(0, 3, 1, 2).float() / 255 - mean) / std).to(BF16)
        return x.reshape(-1, 3, 14, 16, 14, 16).permute(0, 2, 4, 1, 3, 5).reshape(-1, 196, 768)

    images = i.below(256, i.batch(512), 224, 224, 3).to(torch.uint8)
    return fn, (images, i.positive(3, 1, 1), i.positive(3, 1, 1))


@workload
def pixel_shuffle_residual(i):
    def fn(x, skip):
        return F.leaky_relu(F.pixel_shuffle(x, 2), 0.2) + skip

    batch = i.batch(16)
    return fn, (i.normal(batch, 256, 96, 96), i.normal(batch, 64, 192, 192))


@workload
def bilinear_pyramid_step(i):
    def fn(x, lateral):
        return F.interpolate(x, scale_factor=2, mode="bilinear") + lateral

    batch = i.batch(16)
    return fn, (i.normal(batch, 256, 64, 64), i.normal(batch, 256, 128, 128))


@workload
def batchnorm_7x7(i):
    def fn(x, skip, w, b):
        return (F.batch_norm(x, None, None, w, b, training=True) + skip).relu()

    shape = (i.batch(256), 2048, 7, 7)
    return fn, (i.normal(*shape), i.normal(*shape), i.normal(2048, dtype=F32), i.normal(2048, dtype=F32))


@workload
def maxpool_planar(i):
    return (lambda x: F.max_pool2d(x.relu(), 3, 2, 1)), (i.normal(i.batch(128), 64, 112, 112),)


@workload
def images_to_channels_last(i):
    def fn(x):
        return (x * 2 - 1).to(BF16).contiguous(memory_format=torch.channels_last)

    return fn, (i.normal(i.batch(256), 3, 224, 224, dtype=F32),)


# Sequences


@workload
def rope_interleaved(i):
    def fn(x, cos, sin):
        even, odd = x[..., ::2], x[..., 1::2]
        return torch.stack((even * cos - odd * sin, even * sin + odd * cos), -1).flatten(-2)

    length = i.batch(4096)
    return fn, (i.normal(4, 32, length, 128), i.normal(length, 64), i.normal(length, 64))


@workload
def latent_norm_and_rope(i):
    def fn(x, w, cos, sin):
        latent, positional = x.split([512, 64], -1)
        return torch.cat((rms_norm(latent, w), rotate(positional, cos, sin)), -1)

    tokens = i.batch(65536)
    return fn, (i.normal(tokens, 576), i.normal(512), i.normal(tokens, 64), i.normal(tokens, 64))


@workload
def mamba_short_convolution(i):
    def fn(x, w):
        padded = F.pad(x, (3, 0))
        return F.silu(sum(padded[..., tap : tap + x.size(-1)] * w[:, tap, None] for tap in range(4)))

    return fn, (i.normal(i.batch(4), 4096, 4096), i.normal(4096, 4))


@workload
def cumulative_decay(i):
    return (lambda gates: F.logsigmoid(gates).cumsum(-1)), (i.normal(i.batch(8192), 4096, dtype=F32),)


# Mixtures of experts


@workload
def moe_norm_and_dispatch(i):
    tokens = i.batch(16384)
    sources = torch.randperm(2 * tokens, device=i.device) // 2
    return (lambda x, w, sources: rms_norm(x, w)[sources]), (i.normal(tokens, 2048), i.normal(2048), sources)


@workload
def moe_combine(i):
    def fn(outputs, slots, weights, shared):
        weights = weights / weights.sum(-1, keepdim=True)
        return (outputs[slots].float() * weights[..., None]).sum(1).to(shared.dtype) + shared

    tokens = i.batch(8192)
    slots = torch.randperm(tokens * 6, device=i.device).view(tokens, 6)
    return fn, (i.normal(tokens * 6, 2048), slots, i.positive(tokens, 6), i.normal(tokens, 2048))


@workload
def moe_router_losses(i):
    def fn(logits):
        p = logits.softmax(-1)
        return p, p.mean(0), logits.logsumexp(-1).square().mean()

    return fn, (i.normal(i.batch(524288), 64, dtype=F32),)


# Quantization


@workload
def swiglu_fp8_per_token(i):
    def fn(x):
        gate, up = x.float().chunk(2, -1)
        y = F.silu(gate) * up
        scale = y.abs().amax(-1, keepdim=True).clamp(min=1e-12) / 448
        return (y / scale).clamp(-448, 448).to(FP8), scale

    return fn, (i.normal(i.batch(4096), 2 * 11008),)


@workload
def fp8_blocks_128(i):
    def fn(w):
        blocks = w.float().view(-1, 128, w.size(1) // 128, 128)
        scale = blocks.abs().amax((1, 3), keepdim=True) / 448
        return (blocks / scale).clamp(-448, 448).to(FP8).view(w.shape), scale

    return fn, (i.normal(128 * i.batch(96), 7168),)


@workload
def int4_dequantize(i):
    def fn(packed, scale, zero):
        codes = torch.stack((packed & 15, packed >> 4), -1).view(packed.size(0), -1, 128)
        return ((codes.to(scale.dtype) - zero[..., None]) * scale[..., None]).flatten(1)

    rows = i.batch(14336)
    return fn, (i.below(256, rows, 4096).to(torch.uint8), i.normal(rows, 64), i.normal(rows, 64))


# Losses


@workload
def distillation_kl(i):
    def fn(student, teacher):
        s, t = (student.float() / 2).log_softmax(-1), (teacher.float() / 2).log_softmax(-1)
        return F.kl_div(s, t, log_target=True, reduction="batchmean")

    rows = i.batch(2048)
    return fn, (i.normal(rows, 32000), i.normal(rows, 32000))


@workload
def weighted_log_probabilities_with_grad(i):
    def fn(logits, chosen, weights):
        def loss(x):
            return (x.float().log_softmax(-1).gather(-1, chosen) * weights).sum()

        return torch.func.grad_and_value(loss)(logits)

    rows = i.batch(2048)
    return fn, (i.normal(rows, 32000), i.below(32000, rows, 1), i.positive(rows, 1))


@workload
def focal_loss(i):
    def fn(logits, target):
        p = logits.sigmoid()
        entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        return (entropy * (1 - p * target - (1 - p) * (1 - target)) ** 2).sum() / logits.size(0)

    shape = (i.batch(16), 20000, 91)
    return fn, (i.normal(*shape, dtype=F32), i.positive(*shape) - 0.5)


@workload
def smoothed_cross_entropy_with_grad(i):
    def fn(logits, target):
        return torch.func.grad_and_value(lambda x: F.cross_entropy(x.float(), target, label_smoothing=0.1))(logits)

    rows = i.batch(2048)
    return fn, (i.normal(rows, 128256), i.below(128256, rows))


# Optimizers


@workload
def lion_python_loop(i):
    def fn(params, grads, moments):
        for p, g, m in zip(params, grads, moments, strict=True):
            p.mul_(1 - 1e-5).add_((m * 0.9 + g * 0.1).sign(), alpha=-1e-6)
            m.mul_(0.99).add_(g, alpha=0.01)
        return params, moments

    return fn, tuple(i.gpt2_parameters(i.normal)[:52] for _ in range(3))


@workload
def adafactor_matrix(i):
    def fn(grad, rows, columns):
        square = grad.square() + 1e-30
        rows, columns = rows.lerp(square.mean(1), 0.1), columns.lerp(square.mean(0), 0.1)
        return grad * (rows / rows.mean()).rsqrt()[:, None] * columns.rsqrt(), rows, columns

    height = i.batch(11008)
    return fn, (i.normal(height, 4096, dtype=F32), i.positive(height), i.positive(4096))


@workload
def bucket_gradients(i):
    return (lambda grads: torch.cat([(g / 8).to(BF16).flatten() for g in grads])), (i.gpt2_parameters(i.normal),)
