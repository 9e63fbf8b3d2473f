"""One rank of a small distributed job, which asserts that compiled and eager results agree: ranks.py FILE"""

import copy
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import fuser


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, x):
        return x + nn.functional.gelu(self.norm(self.linear(x)))


def sharded(model, device):
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


def trained(wrap, compiled, device):
    torch.manual_seed(0)
    model = nn.Sequential(Block(), Block()).to(device)
    wrapped = wrap(copy.deepcopy(model))
    optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.1)
    run = torch.compile(wrapped, backend="fuser") if compiled else wrapped
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(3):
        optimizer.zero_grad()
        run(torch.randn(4, 8, device=device)).square().mean().backward()
        optimizer.step()
    return [p.full_tensor() if isinstance(p, DTensor) else p for p in wrapped.parameters()]


def exchange(x):
    # The first result is needed last, and the three have different sizes, so another order would not go unseen.
    group = dist.group.WORLD
    total = collectives.all_reduce(x.sin(), "sum", group)
    gathered = collectives.all_gather_tensor(x[:2] * 2, 0, group)
    peak = collectives.all_reduce(x.amax(0), "max", group)
    return (peak + 1) * gathered.sum() - total


def main():
    on_gpu = os.environ.get("FUSER_EXECUTOR", "cuda") == "cuda"
    device, rank, ranks = "cuda" if on_gpu else "cpu", int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.set_num_threads(1)
    dist.init_process_group("nccl" if on_gpu else "gloo", f"file://{sys.argv[1]}", rank=rank, world_size=ranks)
    for wrap in (nn.parallel.DistributedDataParallel, lambda model: sharded(model, device)):
        torch.compiler.reset()
        torch.testing.assert_close(trained(wrap, True, device), trained(wrap, False, device))
        assert any(program.kernels for program in fuser.programs())
        assert not any(program.fallbacks for program in fuser.programs())

    x = torch.randn(4, 8, device=device)
    torch.testing.assert_close(torch.compile(exchange, backend="fuser", fullgraph=True)(x), exchange(x))
    assert fuser.programs()[-1].kernels
    assert not fuser.programs()[-1].fallbacks, fuser.programs()[-1].fallbacks
    assert "fuser.share_gpu()" in fuser.programs()[-1].repro()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
    # A thread of gloo may free its last tensor while Python shuts down, which aborts (pytorch/pytorch#179291).
    os._exit(0)
