"""Random compositions of index maps and reductions, over small extents and odd strides, against eager PyTorch.

FUSER_RANDOM_COUNT and FUSER_RANDOM_SEED choose the programs. A failure shows the program's source.
"""

import os
import random

import pytest
import torch

from checks import compile_with_fuser, fallbacks

EXTENTS = (0, 1, 2, 3, 17)
FIRST = int(os.environ.get("FUSER_RANDOM_SEED", "0"))
COUNT = int(os.environ.get("FUSER_RANDOM_COUNT", "16"))


def random_step(rng, rank):
    """An expression over `x` that is valid for most sizes, and its rank."""
    dim = rng.randrange(rank)
    steps = [
        (f"torch.nn.functional.pad(x, {[rng.randint(-1, 2) for _ in range(2 * dim + 2)]}, value=3.0)", rank),
        (f"x[{':, ' * dim}{rng.randint(-4, 2)}:{rng.choice(['', -1, 2, 30])}:{rng.randint(1, 3)}]", rank),
        (f"x.unsqueeze({dim}).expand({'-1, ' * dim}{rng.choice(EXTENTS)}{', -1' * (rank - dim)})", rank + 1),
        (f"x.transpose(0, {dim}).reshape(-1)", 1),
        (f"x.flatten({dim})", dim + 1),
        (f"torch.cat([x, x * 2, x[{':, ' * dim}1:]], {dim})", rank),
        (f"x.sum({dim}, keepdim=True)", rank),
        (f"x - x.amax({dim}, keepdim=True)", rank),
        (f"x + x.sum({dim}, keepdim=True)", rank),
    ]
    return rng.choice(steps)


def random_source(rng, rank):
    lines = ["def fn(x, y):", "    x = x + y" if rng.random() < 0.5 else "    y = y * 2"]
    for _ in range(rng.randint(2, 5)):
        step, rank = random_step(rng, rank)
        lines.append(f"    x = {step}")
    return "\n".join([*lines, "    return x + 1, y"])


def random_tensor(rng, sizes, device):
    """In any order of dims, with gaps, expanded dims and an offset. Its values are integers, so sums are exact."""
    strides, span = [0] * len(sizes), 1
    for dim in rng.sample(range(len(sizes)), len(sizes)):
        strides[dim] = rng.choice([span, span, span, span + 1, 2 * span, 0])
        span = max(span, strides[dim] * max(sizes[dim], 1))
    offset = rng.choice([0, 0, 1, 3])
    return torch.randint(-4, 5, (offset + span,), device=device).double().as_strided(sizes, strides, offset)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_a_random_program_matches_eager(seed, device):
    rng = random.Random(seed)
    rank = rng.randint(1, 4)
    source = random_source(rng, rank)
    exec(source, names := {"torch": torch})
    compiled = compile_with_fuser(names["fn"], dynamic=rng.choice([True, True, None]))
    compared = 0
    while compared < 3:
        sizes = rng.choices(EXTENTS, weights=(1, 2, 3, 3, 3), k=rank)
        x = random_tensor(rng, sizes, device)
        y = random_tensor(rng, [rng.choice([size, size, 1]) for size in sizes], device)
        try:
            expected = names["fn"](x, y)
        except (RuntimeError, IndexError):  # such as the maximum of nothing
            source += "\n# refused"
            if source.count("# refused") == 50:
                pytest.skip("eager refuses this program")
            continue
        layouts = [(tuple(t.shape), t.stride(), t.storage_offset()) for t in (x, y)]
        print(source, layouts, sep="\n")
        torch.testing.assert_close(compiled(x, y), expected, rtol=0, atol=0)
        compared += 1
    assert not fallbacks()
