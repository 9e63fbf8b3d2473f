"""Random PyTorch programs over every type, small extents, odd strides, special values, aliasing and mutation.

Floats stay small integers, infinities or NaN, so every right result is exact, whatever is fused or reordered.
"""

import math
import random
from dataclasses import dataclass

import torch

EXTENTS = (0, 1, 2, 3, 17)
DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float64, *[torch.float32] * 5]
REFUSALS = (RuntimeError, IndexError, TypeError, ValueError, NameError)
MOST_ELEMENTS = 100_000


def small(x):
    return x.clamp(-8, 8) if x.is_floating_point() else x


def converted(x, dtype):
    """Without the conversions that C++ leaves undefined."""
    return small(
        (x.nan_to_num(0, 1, 2).abs() if x.is_floating_point() and not dtype.is_floating_point else x).to(dtype)
    )


def positions(x, dim):
    return converted(x, torch.int64).remainder(x.size(dim))


def views(rng, x, dim, rank):
    return [
        f"{x}[{':, ' * dim}{rng.randint(-4, 2)}:{rng.choice(['', -1, 2, 30])}:{rng.randint(1, 3)}]",
        f"{x}.unsqueeze({dim}).expand({'-1, ' * dim}{rng.choice(EXTENTS)}{', -1' * (rank - dim)})",
        f"{x}.transpose(0, {dim})",
        f"{x}.select({dim}, -1)",
    ]


def movements(rng, x, y, dim):
    return [
        f"F.pad({x}, {[rng.randint(-1, 2) for _ in range(2 * dim + 2)]}, value=1)",
        f"{x}.transpose(0, {dim}).reshape(-1) * 1",
        f"{x}.flatten({dim}) * 1",
        f"small(torch.cat([{x}, {y}, {x}[{':, ' * dim}1:]], {dim}))",
        f"{x}.flip({dim})",
        f"{x}.roll({rng.randint(-2, 5)}, {dim})",
        f"{x}.gather({dim}, positions({x}, {dim}))",
        f"small({x}.scatter_add({dim}, positions({x}, {dim}), {x}))",
        f"{x}.scatter({dim}, positions({x}, {dim}), 1)",
    ]


def arithmetic(rng, x, y, dim):
    return [
        f"small({x} {rng.choice('+-*')} {y})",
        f"small({x} {rng.choice('+-*')} {rng.choice([2, 3.0])})",
        f"{x} {rng.choice(['<', '>=', '==', '!=', '&', '^'])} {y}",
        f"small(torch.{rng.choice(['maximum', 'minimum', 'fmax'])}({x}, {y}))",
        f"small(torch.where({x} > 0, {y}, {x}))",
        f"{x}.{rng.choice(['neg', 'abs', 'relu', 'isnan', 'logical_not'])}()",
        f"converted({x}, {rng.choice(DTYPES)})",
        f"small({x}.sum({dim}, keepdim={rng.random() < 0.7}))",
        f"{x}.{rng.choice(['amax', 'amin', 'any', 'argmax'])}({dim}, keepdim=True)",
        f"small({x} - {x}.amax({dim}, keepdim=True))",
        f"small({x}.cumsum({dim}))",
    ]


def mutations(x, y):
    return [f"{x}.copy_(converted({y}, {x}.dtype).clone())", f"{x}.neg_()", f"{x}.mul_({y} > 1)"]


@dataclass(frozen=True)
class Program:
    steps: dict[str, str]  # an expression for each name
    outputs: list[str]

    def source(self):
        lines = [f"    {name} = {expression}" for name, expression in self.steps.items()]
        return "\n".join(["def fn(a, b):", *lines, f"    return [{', '.join(self.outputs)}]"])

    def function(self):
        exec(self.source(), names := scope())
        return names["fn"]

    def simpler(self):
        """Some of these are not valid."""
        for name in reversed(self.steps):
            steps = {other: expression for other, expression in self.steps.items() if other != name}
            yield Program(steps, [output for output in self.outputs if output != name] or list(steps)[-1:])


def scope():
    return {"torch": torch, "F": torch.nn.functional, "small": small, "converted": converted, "positions": positions}


def random_tensor(rng, sizes, dtype, device):
    """In any order of dims, with gaps, expanded dims and an offset."""
    strides, span = [0] * len(sizes), 1
    for dim in rng.sample(range(len(sizes)), len(sizes)):
        strides[dim] = rng.choice([span] * 6 + [span + 1, 2 * span, 0])
        span = max(span, strides[dim] * max(sizes[dim], 1))
    offset = rng.choice([0, 0, 1, 3])
    memory = torch.randint(-4, 5, (offset + span,), generator=torch.Generator().manual_seed(rng.getrandbits(32))).to(
        dtype
    )
    if dtype.is_floating_point and rng.random() < 0.3:
        for special in (math.nan, math.inf, -math.inf, -0.0):
            memory[rng.randrange(len(memory))] = special
    return memory.to(device).as_strided(sizes, strides, offset)


def random_arguments(seed, call, device):
    """Equal for equal seeds and calls. The calls of one seed have the same ranks and types."""
    rng = random.Random(seed)
    rank, dtype = rng.randint(1, 4), rng.choice(DTYPES)
    other, aliased = rng.choice([dtype, dtype, rng.choice(DTYPES)]), rng.random() < 0.15
    rng = random.Random(f"{seed} {call}")
    sizes = rng.choices(EXTENTS, weights=(1, 3, 6, 6, 4), k=rank)
    a = random_tensor(rng, sizes, dtype, device)
    return a, a[-1:] if aliased else random_tensor(rng, [rng.choice([size, size, 1]) for size in sizes], other, device)


def random_program(seed):
    """Eager accepts it with the arguments of call 0."""
    rng, steps = random.Random(f"program {seed}"), {}
    values = dict(zip("ab", random_arguments(seed, 0, "cpu"), strict=True))
    for number in range(rng.randint(4, 12)):
        x, y = list(values)[-1] if rng.random() < 0.6 else rng.choice(list(values)), rng.choice(list(values))
        rank = values[x].dim()
        dim = rng.randrange(max(rank, 1))
        kinds = [views(rng, x, dim, rank), movements(rng, x, y, dim), arithmetic(rng, x, y, dim), mutations(x, y)]
        expression = rng.choice(rng.choices(kinds, weights=(3, 4, 6, 1))[0])
        try:
            value = eval(expression, scope(), values)
        except REFUSALS:
            continue
        if value.numel() <= MOST_ELEMENTS:
            values[f"v{number}"], steps[f"v{number}"] = value, expression
    read = " ".join(steps.values())
    return Program(steps, [name for name in steps if name not in read or rng.random() < 0.15])
