import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import fuser
from checks import assert_gradients_match, compile_with_fuser, fallbacks, unfused


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.qkv, self.head = nn.Linear(16, 48), nn.Linear(16, 11)

    def forward(self, ids):
        x = self.embedding(ids)
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(self.head(F.gelu(x))[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


class ImageModel(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True))

    def forward(self, images):
        return super().forward(images).square().mean()


@pytest.mark.parametrize(
    ("kind", "make_batch"),
    [
        (LanguageModel, lambda: torch.randint(11, (2, 6))),
        (ImageModel, lambda: torch.randn(2, 3, 6, 6)),
    ],
)
def test_training_follows_eager(kind, make_batch, device):
    model = kind().to(device)
    twin = copy.deepcopy(model)
    batches = [make_batch().to(device) for _ in range(3)]

    def losses(run, parameters):
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        for batch in batches:
            optimizer.zero_grad()
            loss = run(batch)
            loss.backward()
            optimizer.step()
            yield loss.item()

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        own, expected = (
            list(losses(compile_with_fuser(model), model.parameters())),
            list(losses(twin, twin.parameters())),
        )
    torch.testing.assert_close(torch.tensor(own), torch.tensor(expected))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert len(fuser.programs()) == 2
    assert not fallbacks()


def test_checkpointing(device):
    def fn(x, weight):
        return checkpoint(lambda x: (x @ weight).sigmoid() * x, x, use_reentrant=False).sum(0)

    assert_gradients_match(fn, torch.randn(3, 4, device=device), torch.randn(4, 4, device=device), **unfused(device))


def test_autocast(device):
    def fn(x, weight):
        return (x @ weight).relu()

    x, weight = torch.randn(8, 8, device=device), torch.randn(8, 8, device=device)
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(compile_with_fuser(fn)(x, weight), fn(x, weight))
    assert not fallbacks()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("dim", [0, 1])
def test_the_gradient_of_cross_entropy_needs_no_sum(device, dtype, dim):
    def loss(x, target):
        return F.nll_loss(x.log_softmax(dim), target, ignore_index=2)

    x, target = torch.randn(6, 9, dtype=dtype, device=device, requires_grad=True), torch.arange(6, device=device)
    (gradient,) = torch.autograd.grad(compile_with_fuser(loss)(x, target), x)
    torch.testing.assert_close(gradient, torch.autograd.grad(loss(x.float(), target), x)[0])
    assert ("= sum(" in fuser.programs()[1].ir) == (dim == 0)
