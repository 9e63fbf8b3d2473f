"""FUSER_RANDOM_COUNT and FUSER_RANDOM_SEED choose the programs. A failure shows the shortest that still fails."""

import os

import pytest
import torch

from checks import compile_with_fuser
from random_program import REFUSALS, random_arguments, random_program

FIRST = int(os.environ.get("FUSER_RANDOM_SEED", "0"))
COUNT = int(os.environ.get("FUSER_RANDOM_COUNT", "16"))


def fault(program, seed, device, backend="fuser"):
    """What differs from eager, in the first of three calls where anything does."""
    torch.compiler.reset()
    compiled = compile_with_fuser(program.function(), backend=backend, dynamic=(False, None, True)[seed % 3])
    for call in range(3 if seed % 3 else 1):
        own, eagers = (random_arguments(seed, call, device) for _ in range(2))
        try:
            expected = program.function()(*eagers)
        except REFUSALS:  # such as the maximum of nothing
            continue
        try:
            torch.testing.assert_close((compiled(*own), own), (expected, eagers), rtol=0, atol=0, equal_nan=True)
        except Exception as error:
            layouts = [(t.dtype, tuple(t.shape), t.stride(), t.storage_offset()) for t in own]
            return f"{program.source()}\ncall {call}: {layouts}\n{error}"
    return None


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_random_program_matches_eager(seed, device):
    program = random_program(seed)
    if not fault(program, seed, device):
        return
    if fault(program, seed, device, "aot_eager"):
        pytest.skip("PyTorch's own tracing differs from eager")
    while simpler := next((candidate for candidate in program.simpler() if fault(candidate, seed, device)), None):
        program = simpler
    pytest.fail(fault(program, seed, device), pytrace=False)
