"""Runs, checks and times one graph. Every script of a report starts with this text, so it needs only PyTorch."""

import argparse
import dataclasses
import gc
import statistics
import sys
import time
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

EXECUTORS = ("eager", "inductor", "fuser", "fuser-graphs")
COMPUTE_TYPES = ("forward", "forward+backward")

MULTIPLE = 4  # of eager's own error, which another executor may have
REORDERINGS = 64  # the roundings in float32 that the order of a long sum is worth


@dataclasses.dataclass
class Subject:
    """A graph, and the state of PyTorch in which it was traced."""

    forward: Callable[..., Sequence[Any]]
    device: str
    autocast: torch.dtype | None
    epsilon: float  # of its coarsest float type
    dynamic: bool
    fuser_options: dict[str, Any]

    def function(self, executor: str) -> Callable[..., Sequence[Any]]:
        if executor == "eager":
            return self.forward
        # Dynamo keeps its cache on the code object, so a new one starts afresh.
        fresh = types.FunctionType(self.forward.__code__.replace(), self.forward.__globals__)
        if executor == "inductor":
            return torch.compile(fresh, dynamic=self.dynamic)
        options = {**self.fuser_options, "cuda_graphs": executor == "fuser-graphs"}
        return torch.compile(fresh, backend="fuser", dynamic=self.dynamic, options=options)

    def step(
        self, function: Callable[..., Sequence[Any]], inputs: Sequence[Any], compute_type: str
    ) -> Callable[[], Any]:
        """A call that returns the outputs, the inputs afterwards and the gradients, by name. It has its own inputs."""
        trains = compute_type != "forward"
        own = [duplicate(each, requires_grad=trains and is_trained(each)) for each in inputs]
        seeds: list[torch.Tensor] = []

        def run() -> dict[str, Any]:
            # An input that is not a leaf may be changed in place.
            given = [
                each.clone() if is_trained(each) and not old.is_leaf else each
                for each, old in zip(own, inputs, strict=True)
            ]
            with torch.set_grad_enabled(trains), torch.autocast(self.device, self.autocast, self.autocast is not None):
                outputs = function(*given)
            results = {f"output {number}": each for number, each in enumerate(outputs)}
            results |= {f"input {number}": each for number, each in enumerate(given)}
            ends = [each for each in outputs if is_trained(each)]
            if trains and ends:
                seeds.extend(map(seed_for, ends[len(seeds) :]))
                leaves = {f"gradient of input {number}": each for number, each in enumerate(own) if is_trained(each)}
                gradients = torch.autograd.grad(
                    ends, list(leaves.values()), seeds, allow_unused=True, materialize_grads=True
                )
                results |= zip(leaves, gradients, strict=True)
            return results

        return run


class Custom(torch.autograd.Function):
    """Stands for a user's own Function, of which Dynamo has made two graphs."""

    @staticmethod
    def forward(context: Any, forward: Any, backward: Any, constant: Sequence[int], *arguments: Any) -> Any:
        outputs, context.saved = forward(*arguments)
        context.backward_graph = backward
        if constant:
            context.mark_non_differentiable(*(outputs[position] for position in constant))
        return outputs

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        return None, None, None, *context.backward_graph(*gradients, *context.saved)


def apply_custom(forward: Any, backward: Any, *arguments: Any, non_differentiable_idx: Sequence[int], **_: Any) -> Any:
    return Custom.apply(forward, backward, tuple(non_differentiable_idx), *arguments)


def is_trained(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad


def duplicate(value: Any, requires_grad: bool = False) -> Any:
    """With the same strides and alignment, in memory of its own."""
    if not isinstance(value, torch.Tensor):
        return value
    tensor = value.detach()
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return tensor.clone().requires_grad_(requires_grad)
    lead = int(tensor.storage_offset()) % max(16 // tensor.element_size(), 1)
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    memory = tensor.as_strided((lead + span,), (1,), tensor.storage_offset() - lead).clone()
    return memory.as_strided(tensor.shape, tensor.stride(), lead).detach().requires_grad_(requires_grad)


def seed_for(output: torch.Tensor) -> torch.Tensor:
    """The same values in every float type."""
    generator = torch.Generator(output.device).manual_seed(output.numel())
    return torch.randint(-8, 9, output.shape, generator=generator, device=output.device).to(output.dtype) / 8


def widened(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or not value.is_floating_point():
        return value
    with torch.enable_grad():
        leaf = value.detach().double().requires_grad_(value.requires_grad)
        return leaf if value.is_leaf else leaf.clone()


class Widening(torch.overrides.TorchFunctionMode):
    """Whatever a graph casts or makes goes on in float64."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        return result.double() if isinstance(result, torch.Tensor) and result.is_floating_point() else result


def distances(found: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    wide = torch.complex128 if found.is_complex() else torch.float64
    a, b = (each.detach().to_dense().to(wide) for each in (found, wanted))
    same = (a == b) | (a.isnan() & b.isnan())
    return (a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)


def mismatch(found: Any, eager: Any, wide: Any, epsilon: float) -> str | None:
    """How `found` is wrong, if it is. Without `wide`, it is held against `eager`."""
    if not isinstance(eager, torch.Tensor):
        return None if found == eager else f"is {found}, and in eager {eager}"
    if (found.dtype, found.shape) != (eager.dtype, eager.shape):
        return f"is {found.dtype} {tuple(found.shape)}, and in eager {eager.dtype} {tuple(eager.shape)}"
    apart = distances(found, eager)
    if not apart.any():
        return None
    wanted = eager if wide is None else wide
    own, errors = distances(eager, wanted), torch.minimum(apart, distances(found, wanted))
    if eager.is_floating_point() or eager.is_complex():
        largest = distances(wanted, torch.zeros_like(wanted)).nan_to_num(posinf=0).max().item()
        least = largest * max(epsilon, REORDERINGS * torch.finfo(torch.float32).eps)
        allowed = MULTIPLE * max(own.nan_to_num(posinf=0).max().item(), least)
        if errors.max() <= allowed:
            return None
        limit = f"{allowed:.3g} is allowed"
    else:
        if errors.count_nonzero() <= MULTIPLE * own.count_nonzero():
            return None
        limit = f"{int(errors.count_nonzero())} elements differ"
    place = tuple(int(index) for index in torch.unravel_index(errors.argmax(), errors.shape))
    return f"is off by {errors.max().item():.3g} at {list(place)}, where {limit}"


def check(subject: Subject, executor: str, inputs: Sequence[Any], compute_type: str) -> tuple[bool, str]:
    """Whether each result is within a small multiple of eager's own distance from eager in float64; and the details."""

    def in_float64(*arguments: Any) -> Sequence[Any]:
        with Widening():
            return subject.forward(*arguments)

    function = subject.function(executor)
    for _ in range(3 if executor == "fuser-graphs" else 1):  # the last is a replay
        found = subject.step(function, inputs, compute_type)()
    eager, again = (subject.step(subject.forward, inputs, compute_type)() for _ in range(2))
    lines = []
    try:
        wide = subject.step(in_float64, list(map(widened, inputs)), compute_type)()
    except RuntimeError as error:  # an operator may lack that type, or memory may run out
        wide = {}
        lines.append(f"eager is the reference, since the graph does not run in float64: {str(error).splitlines()[0]}")
    random = [name for name in eager if mismatch(again[name], eager[name], None, 0)]
    if random:
        lines.append(f"not compared, since they differ between two eager runs: {', '.join(random)}")
    compared = [name for name in eager if name not in random]
    findings = ((name, mismatch(found.get(name), eager[name], wide.get(name), subject.epsilon)) for name in compared)
    wrong = [f"{name} {finding}" for name, finding in findings if finding]
    results = sum(not name.startswith("input") for name in compared)
    return not wrong, "\n".join(
        (wrong or [f"{results} result{'s' * (results != 1)} and the inputs afterwards match eager"]) + lines
    )


def measure(subject: Subject, executor: str, inputs: Sequence[Any], compute_type: str) -> tuple[float, int]:
    """The median wall time of a call on a GPU, in microseconds, and the most memory that calls add to their inputs."""

    def seconds(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    step = subject.step(subject.function(executor), inputs, compute_type)
    seconds(1)  # compiles
    # What earlier executors left behind neither counts nor is freed during the measurement.
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    seconds(3)  # records CUDA graphs
    calls = min(max(round(0.02 / seconds(1)), 1), 200)
    us = 1e6 * statistics.median(seconds(calls) for _ in range(5))
    return us, torch.cuda.max_memory_allocated() - before


def load(inputs: Sequence[Any], path: str) -> None:
    """Gives the inputs the values that the report saved."""
    import fuser

    for name, saved in fuser.load_tensors(path).items():
        tensor = inputs[int(name.removeprefix("input"))].detach()
        distinct = tuple(slice(1 if stride == 0 else None) for stride in tensor.stride())
        tensor[distinct] = saved[distinct]


def main(subject: Subject, make_inputs: Callable[[], list[Any]], **defaults: Any) -> None:
    parser = argparse.ArgumentParser(
        description="Runs one graph of a fuser report. The exit status is 1 if a check fails."
    )
    parser.add_argument("--executor", choices=EXECUTORS)
    parser.add_argument("--compute-type", choices=COMPUTE_TYPES)
    parser.add_argument("--check-consistency", action=argparse.BooleanOptionalAction, help="compare with eager")
    parser.add_argument("--benchmark", action=argparse.BooleanOptionalAction, help="measure time and peak memory")
    parser.add_argument("--inputs", help="a safetensors file of real inputs, in place of random ones")
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(**defaults)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    inputs = make_inputs()
    if options.inputs:
        load(inputs, options.inputs)
    call = (subject, options.executor, inputs, options.compute_type)
    title, passed = f"{options.executor}, {options.compute_type}", True
    if options.check_consistency:
        passed, text = check(*call)
        print(f"{title}: {'consistent' if passed else 'NOT consistent'}: {text}")
    if options.benchmark and subject.device == "cuda":
        print("{}: {:.1f} us, {} bytes at the peak".format(title, *measure(*call)))
    elif options.benchmark or not options.check_consistency:
        subject.step(subject.function(options.executor), inputs, options.compute_type)()
        print(f"{title}: ran" + "; only a GPU is timed" * options.benchmark)
    sys.exit(0 if passed else 1)
