import os
import subprocess
import sys
from pathlib import Path

import torch

import fuser


def test_ddp_fsdp_and_collectives(device, tmp_path):
    """Two ranks with gloo and the emulator, or one with NCCL. They start with one empty kernel cache."""
    ranks = 1 if device == "cuda" else 2
    shared = {
        "WORLD_SIZE": str(ranks),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "FUSER_CACHE_DIR": str(tmp_path / "cache"),
        "FUSER_LOGS": "cache",
        "FUSER_LOGS_OUT": str(tmp_path / "log{rank}"),
    }
    command = [sys.executable, Path(__file__).with_name("ranks.py"), tmp_path / "store"]
    jobs = [subprocess.Popen(command, env=os.environ | shared | {"RANK": str(rank)}) for rank in range(ranks)]
    try:
        assert [job.wait(timeout=600) for job in jobs] == [0] * ranks
    finally:
        for job in jobs:
            job.kill()
    for rank in range(ranks):
        lines = (tmp_path / f"log{rank}").read_text().splitlines()
        assert lines
        assert all(line.startswith(f"[rank{rank}]") for line in lines)


def test_a_shared_gpu_gets_no_cooperative_launch():
    def source():
        torch.compiler.reset()
        (program,) = fuser.explain(torch.softmax, torch.empty(64, 1_000_000, device="meta"), -1)
        return program.kernels[0].source

    assert "cooperating crews" in source()
    fuser.share_gpu()
    try:
        assert "cooperating crews" not in source()
    finally:
        fuser.share_gpu(False)
