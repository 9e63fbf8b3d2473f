"""A function's Programs as they would be on a GPU, on any machine."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fuser import _core
from fuser.backend import Compilation, Options, uses_gpu
from fuser.lowering import Placement
from fuser.lowering.library import leaves
from fuser.meta_gradients import with_meta_gradients
from fuser.program import Program

_STAND_IN_NOTE = "Traced with stand-ins for GPU tensors: attention and autocast may differ on a GPU."
_NOTES = {
    Placement.META: _STAND_IN_NOTE,
    Placement.STAND_IN: f"{_STAND_IN_NOTE}\nWith meta tensors in place of CPU ones, copies to the host would show too.",
}


class Explanation(list[Program]):
    """A list of Programs that prints as a summary."""

    placement = Placement.ACTUAL

    def __str__(self) -> str:
        parts = [f"graph {number}: {program}" for number, program in enumerate(self)] or ["nothing was compiled"]
        return "\n\n".join([*parts, _NOTES.get(self.placement, "")]).rstrip()

    __repr__ = __str__


def explain(
    fn: Callable[..., Any], /, *args: Any, compile_kwargs: Mapping[str, Any] | None = None, **kwargs: Any
) -> Explanation:
    """The Programs of `fn(*args, **kwargs)`, backward graphs included, without running them.

    Meta tensors stand in for tensors on cuda:0. Without any, CPU tensors do, except for 0-dim inputs. Python code at a
    graph break does run, and sees zeros as the results of the graphs before it. `compile_kwargs` go to torch.compile.
    """
    found = Explanation()

    def backend(
        module: torch.fx.GraphModule,
        example_inputs: Sequence[Any],
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        placement = _placement_of(module, found.placement)
        if placement is not Placement.ACTUAL:
            found.placement = placement
        results = [node.meta["example_value"] for node in module.graph.output_node().args[0]]  # type: ignore[union-attr]
        compilation = Compilation(module, Options.parse(mode, options), _core.Executor.EMULATOR, placement)
        with torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            compilation.run(example_inputs)
        for program in compilation.programs:
            found.append(program)
            str(program)  # schedules it now, so that its log appears
        return lambda *_: [_placeholder_for(result) for result in results]

    compiled = torch.compile(with_new_code(fn), backend=backend, **{"dynamic": False, **(compile_kwargs or {})})
    with with_meta_gradients():
        compiled(*args, **kwargs)
    # Dynamo keeps the backend, which should not keep the Programs.
    explanation, found = found, Explanation()
    return explanation


def _placement_of(module: torch.fx.GraphModule, earlier: Placement) -> Placement:
    if uses_gpu(module):
        if not torch.cuda.is_available():
            raise _core.InputError(
                "there is no GPU, so take each device from a meta or CPU input instead of naming cuda"
            )
        return Placement.ACTUAL
    examples = leaves([node.meta.get("example_value") for node in module.graph.nodes])
    uses_meta = any(isinstance(example, torch.Tensor) and example.is_meta for example in examples)
    return Placement.META if uses_meta or earlier is Placement.META else Placement.STAND_IN


def with_new_code(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo keeps its cache, and counts recompilations, on the code object. A new one leaves `fn`'s as they were."""
    plain = isinstance(fn, types.FunctionType) and not fn.__dict__
    source = fn if plain else lambda *args, **kwargs: fn(*args, **kwargs)
    twin = types.FunctionType(
        source.__code__.replace(), source.__globals__, None, source.__defaults__, source.__closure__
    )
    twin.__kwdefaults__ = source.__kwdefaults__
    return twin


def _placeholder_for(example: Any) -> Any:
    """Zeros in the place of a fake tensor, and the usual value of a symbolic number."""
    if isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool):
        return example.node.hint or 0
    if not isinstance(example, torch.Tensor):
        return example
    sizes, strides = (list(map(_placeholder_for, numbers)) for numbers in (example.shape, example.stride()))
    zeros = torch.empty_strided(sizes, strides, dtype=example.dtype, device=example.device)
    zeros.untyped_storage().fill_(0)  # type: ignore[attr-defined]
    # A leaf that requires a gradient could not be changed in place.
    return zeros.requires_grad_().clone() if example.requires_grad else zeros
