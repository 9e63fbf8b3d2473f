"""Memory-bound pieces of real models, written as a PyTorch user writes them.

Each entry of WORKLOADS builds (function, arguments) for a device. `shrink` divides the
batch-like extents, so that the same programs also run in a moment on a CPU.
"""

import torch
import torch.nn.functional as F

BF16, F32, FP8 = torch.bfloat16, torch.float32, torch.float8_e4m3fn
WORKLOADS = {}


class Inputs:
    def __init__(self, device, shrink):
        self.device, self.shrink = device, shrink

    def batch(self, extent):
        return max(2, extent // self.shrink)

    def normal(self, *shape, dtype=BF16):
        return torch.randn(shape, device=self.device).to(dtype)

    def positive(self, *shape, dtype=F32):
        return (torch.rand(shape, device=self.device) + 0.5).to(dtype)

    def below(self, high, *shape):
        return torch.randint(high, shape, device=self.device)

    def gpt2_parameters(self, fill):
        d = max(8, 768 // self.shrink)
        layer = [(d,), (d,), (d, 3 * d), (3 * d,), (d, d), (d,)]
        layer += [(d,), (d,), (d, 4 * d), (4 * d,), (4 * d, d), (d,)]
        shapes = [(self.batch(50257), d), (1024, d), (d,), (d,)]
        return [fill(*s, dtype=F32) for s in shapes + layer * max(1, 12 // self.shrink)]


def workload(group):
    """Register a builder. Groups: 'stream' (one easy pass), 'hard', 'latency' (tiny tensors)."""

    def register(build):
        WORKLOADS[build.__name__] = (group, build)
        return build

    return register


def rms_norm(x, w):
    f = x.float()
    return w * (f * torch.rsqrt(f.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def residual_rms_norm(x, residual, w):
    h = x + residual
    return h, rms_norm(h, w)


def rotate(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat((-high, low), -1) * sin


def layer_norm_grads(i, rows, width):
    def fn(dy, x, mean, rstd, w, b):
        return torch.ops.aten.native_layer_norm_backward(dy, x, [width], mean, rstd, w, b, [True] * 3)

    x, w, b = i.normal(rows, width), i.normal(width), i.normal(width)
    _, mean, rstd = torch.native_layer_norm(x, [width], w, b, 1e-5)
    return fn, (i.normal(rows, width), x, mean, rstd, w, b)


@workload("stream")
def bias_gelu(i):
    return (lambda x, b: F.gelu(x + b, approximate="tanh")), (i.normal(i.batch(16384), 4096), i.normal(4096))


@workload("stream")
def swiglu(i):
    def fn(x):
        gate, up = x.chunk(2, -1)
        return F.silu(gate) * up

    return fn, (i.normal(i.batch(4096), 2 * 14336),)


@workload("stream")
def residual_rmsnorm(i):
    rows = i.batch(16384)
    return residual_rms_norm, (i.normal(rows, 4096), i.normal(rows, 4096), i.normal(4096))


@workload("stream")
def layernorm_768(i):
    return (lambda x, w, b: F.layer_norm(x, [768], w, b)), (
        i.normal(i.batch(131072), 768),
        i.normal(768),
        i.normal(768),
    )


@workload("stream")
def masked_softmax(i):
    def fn(scores, mask):
        return (scores * 0.125).masked_fill(mask, float("-inf")).softmax(-1)

    mask = torch.ones(512, 512, dtype=torch.bool, device=i.device).triu(1)
    return fn, (i.normal(i.batch(256), 512, 512), mask)


@workload("stream")
def transpose_add(i):
    rows = i.batch(8192)
    return (lambda a, b: (a + b.t()).relu().contiguous()), (i.normal(rows, 8192), i.normal(8192, rows))


@workload("stream")
def embedding_layernorm(i):
    def fn(ids, table, positions, w, b):
        return F.layer_norm(F.embedding(ids, table) + positions, [1024], w, b)

    vocabulary = i.batch(65536)
    ids = torch.randperm(vocabulary, device=i.device).view(-1, min(vocabulary, 512))
    return fn, (ids, i.normal(vocabulary, 1024), i.normal(ids.size(1), 1024), i.normal(1024), i.normal(1024))


@workload("hard")
def layernorm_backward_1024(i):
    return layer_norm_grads(i, i.batch(65536), 1024)


@workload("hard")
def layernorm_backward_8192(i):
    return layer_norm_grads(i, i.batch(8192), 8192)


@workload("hard")
def gelu_backward_bias_grad(i):
    def fn(dy, x):
        dx = torch.ops.aten.gelu_backward(dy, x, approximate="tanh")
        return dx, dx.sum(0)

    rows = i.batch(16384)
    return fn, (i.normal(rows, 3072), i.normal(rows, 3072))


@workload("hard")
def softmax_long_rows(i):
    return (lambda x: x.softmax(-1)), (i.normal(i.batch(1024), 131072),)


@workload("hard")
def softmax_odd_rows(i):
    return (lambda x: (x * 0.125).softmax(-1)), (i.normal(i.batch(1536), 197, 197),)


@workload("hard")
def cross_entropy_with_grad(i):
    def fn(logits, target):
        log_p = logits.float().log_softmax(-1)
        hit = torch.arange(logits.size(1), device=logits.device) == target[:, None]
        grad = (log_p.exp() - hit.float()) / logits.size(0)
        return F.nll_loss(log_p, target), grad.to(logits.dtype)

    rows = i.batch(4096)
    return fn, (i.normal(rows, 50257), i.below(50257, rows))


@workload("hard")
def qk_norm_rope(i):
    def fn(qkv, wq, wk, cos, sin):
        q, k, v = qkv.transpose(1, 2).split([32, 8, 8], 1)
        q, k = rotate(rms_norm(q, wq), cos, sin), rotate(rms_norm(k, wk), cos, sin)
        return q.contiguous(), k.contiguous(), v.contiguous()

    seq = i.batch(4096)
    return fn, (i.normal(4, seq, 48, 128), i.normal(128), i.normal(128), i.normal(seq, 128), i.normal(seq, 128))


@workload("hard")
def batchnorm_relu_channels_last(i):
    def fn(x, w, b):
        return F.batch_norm(x, None, None, w, b, training=True).relu()

    x = i.normal(i.batch(64), 256, 56, 56).contiguous(memory_format=torch.channels_last)
    return fn, (x, i.normal(256, dtype=F32), i.normal(256, dtype=F32))


@workload("hard")
def groupnorm_silu(i):
    return (lambda x, w, b: F.silu(F.group_norm(x, 32, w, b))), (
        i.normal(i.batch(48), 320, 64, 64),
        i.normal(320),
        i.normal(320),
    )


@workload("hard")
def fp8_cast_transpose_amax(i):
    def fn(x, scale):
        q = (x.float() * scale).clamp(-448, 448).to(FP8)
        return q, q.t().contiguous(), x.abs().amax()

    return fn, (i.normal(i.batch(16384), 4096), i.positive(1))


@workload("hard")
def cat_pad(i):
    def fn(a, b):
        return F.pad(torch.cat((a.relu(), b.sigmoid()), -1), (1, 2))

    rows = i.batch(32768)
    return fn, (i.normal(rows, 1001), i.normal(rows, 1500))


@workload("hard")
def adamw_gpt2(i):
    def fn(params, grads, m, v):
        torch._foreach_mul_(params, 1 - 1e-5)
        torch._foreach_lerp_(m, grads, 0.1)
        torch._foreach_mul_(v, 0.999)
        torch._foreach_addcmul_(v, grads, grads, 0.001)
        scale = torch._foreach_add(torch._foreach_sqrt(v), 1e-8)
        torch._foreach_addcdiv_(params, m, scale, -1e-3)
        return params, m, v

    return fn, tuple(i.gpt2_parameters(f) for f in (i.normal, i.normal, i.normal, i.positive))


@workload("hard")
def grad_norm_gpt2(i):
    return (lambda grads: torch.stack([g.norm() for g in grads]).norm()), (i.gpt2_parameters(i.normal),)


@workload("latency")
def decode_rmsnorm(i):
    return residual_rms_norm, (i.normal(1, 4096), i.normal(1, 4096), i.normal(4096))


@workload("latency")
def decode_rope(i):
    def fn(q, k, cos, sin):
        return rotate(q, cos, sin), rotate(k, cos, sin)

    return fn, (i.normal(1, 32, 1, 128), i.normal(1, 8, 1, 128), i.normal(1, 128), i.normal(1, 128))


@workload("latency")
def sgd_100_small_tensors(i):
    def fn(params, grads):
        return [p.sub_(g * 0.01) for p, g in zip(params, grads, strict=False)]

    return fn, tuple([i.normal(64 + k, dtype=F32) for k in range(100)] for _ in range(2))
