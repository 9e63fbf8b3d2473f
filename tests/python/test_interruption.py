import os
import signal
import subprocess
import sys

import pytest
import torch

from checks import compile_with_fuser

# Sends the signal as soon as the cache's folder appears, which is after the first kernel was compiled.
INTERRUPTER = """
import os, sys, time
print(flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.002)
os.kill(os.getppid(), int(sys.argv[2]))
"""


def test_ctrl_c_stops_a_compilation_and_leaves_the_function_usable(device, tmp_path, monkeypatch):
    kernels = 6 * os.cpu_count()

    def fn(x, weight):
        for step in range(kernels):
            x = (x @ weight).expand(step + 2, -1, -1).sin().mean(0)
        return x

    monkeypatch.setenv("FUSER_CACHE_DIR", str(tmp_path / "cache"))
    x, weight = torch.randn(2, 3, 3, device=device)
    compiled = compile_with_fuser(fn)
    command = [sys.executable, "-c", INTERRUPTER, tmp_path / "cache", str(int(signal.SIGINT))]
    # A job in the background inherits an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as interrupter:
        try:
            interrupter.stdout.readline()
            with pytest.raises(KeyboardInterrupt):
                compiled(x, weight)
        finally:
            interrupter.kill()
            signal.signal(signal.SIGINT, handler)
    compiled_before = len(list(tmp_path.rglob("*.kernel")))
    torch.testing.assert_close(compiled(x, weight), fn(x, weight))
    assert 0 < compiled_before < len(list(tmp_path.rglob("*.kernel")))
