"""The torch.compile backend. The package's entry point registers `compile_graph` as "fuser"."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from fuser import _core, aot, nvrtc
from fuser.garbage import without_garbage_collection
from fuser.inputs import Input
from fuser.lowering import Placement, Settings, UnsupportedError, decompositions, operators_in, partition, translate
from fuser.lowering.complex_parts import split_complex
from fuser.lowering.layouts import as_traced, choose_layouts
from fuser.lowering.library import leaves
from fuser.program import Program, Setup, forget_programs
from fuser.replay import Replayer, forget_recordings, replaying
from fuser.rewrites import rewrite
from fuser.sharing import rank_in_group, share_gpu_with_other_ranks
from fuser.tensors import allocators

Compiled = Callable[..., Any]

# Inductor's, so that a program can change its backend and nothing else.
_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs", "lite")
_REPLAYING_MODES = ("reduce-overhead", "max-autotune")


@dataclass(frozen=True)
class Options:
    """The `options` of torch.compile."""

    executor: str | None = None  # as FUSER_EXECUTOR
    gpu: str | None = None  # the GPU to plan for
    fuse: bool = True
    fallback_random: bool = False
    cuda_graphs: bool = False

    @staticmethod
    def parse(mode: str | None, options: Mapping[str, Any] | None) -> "Options":
        if mode is not None and mode not in _MODES:
            raise _core.InputError(f"unknown mode '{mode}'; there are {', '.join(_MODES)}")
        known = [field.name for field in fields(Options)]
        if unknown := [name for name in options or {} if name not in known]:
            raise _core.InputError(f"unknown option '{unknown[0]}'; there are {', '.join(known)}")
        return Options(**{"cuda_graphs": mode in _REPLAYING_MODES, **(options or {})})


def compile_graph(
    module: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Compiled:
    settings = Options.parse(mode, options)
    chosen = _core.find_executor(settings.executor) if settings.executor else _core.executor_from_environment()
    executor = _core.Executor.CUDA if chosen is None else chosen
    placement = Placement.ACTUAL if executor == _core.Executor.CUDA else Placement.STAND_IN
    return Compilation(module, settings, executor, placement).run(example_inputs)


def _reset() -> None:
    """torch.compiler.reset() calls this. The garbage collector would take an unknown time to do the same."""
    forget_programs()
    forget_recordings()


compile_graph.reset = _reset  # type: ignore[attr-defined]


def uses_gpu(module: torch.fx.GraphModule) -> bool:
    examples = leaves([node.meta.get("example_value", node.meta.get("val")) for node in module.graph.nodes])
    return any(isinstance(example, torch.Tensor) and example.is_cuda for example in examples)


class Compilation:
    """Compiles one of Dynamo's graphs: AOTAutograd makes an inference graph of it, or a forward and a backward one."""

    def __init__(
        self, module: torch.fx.GraphModule, options: Options, executor: _core.Executor, placement: Placement
    ) -> None:
        self.programs: list[Program] = []
        self._module = module
        self._options = options
        self._executor = executor
        self._placement = placement
        # Dynamo guards this mode. It may have changed by the time that the backward graph is compiled.
        self._settings = Settings(torch.are_deterministic_algorithms_enabled(), options.fallback_random)
        self._names = [readable_name(node.name) for node in module.graph.find_nodes(op="placeholder")]
        self._direct: Compiled | None = None
        self._replayer: Replayer | None = None  # of a graph that can do without the wrapper
        self._has_stores = False

    @without_garbage_collection()
    def run(self, example_inputs: Sequence[Any]) -> Compiled:
        if self._placement is Placement.ACTUAL and not uses_gpu(self._module):
            return self._in_pytorch(self._module, "it has no tensor on a GPU")
        if (rank := rank_in_group()) is not None:
            _core.set_rank(rank)
        share_gpu_with_other_ranks()
        rewrite(self._module)
        try:
            wrapped: Compiled = aot_autograd(
                inference_compiler=self._inference,
                fw_compiler=self._forward,
                bw_compiler=self._backward,
                partition_fn=partition,
                decompositions=decompositions(),
                keep_inference_input_mutations=True,
            )(self._module, example_inputs)
        except UnsupportedError as error:
            return self._in_pytorch(self._module, str(error))
        if aot.takes_plain_arguments(self._module, example_inputs):
            if self._direct is not None:
                return self._direct
            if self._replayer is not None and not self._has_stores and not torch.is_grad_enabled():
                return self._replayer.ahead_of(wrapped)
        return _or_else(wrapped, self._module) if self._has_stores else wrapped

    def _inference(self, module: torch.fx.GraphModule, _: Any) -> Compiled:
        split_complex(module.graph)
        choose_layouts(module.graph)
        plain = aot.has_plain_arguments(module, len(self._names))
        function, calls_pytorch = self._compile(module, aot.returned_arguments() if plain else {})
        if function is None:
            return _boxed(module)
        function.is_guarded = plain
        entry = self._entry(function, module)
        if plain and aot.wrapper_is_idle():
            if isinstance(entry, Replayer):
                self._replayer = entry
            elif not calls_pytorch:  # whose operators rely on the wrapper to turn off autograd and autocast
                self._direct = _core.DirectFunction(function, aot.visibly_mutated_arguments(), self._module)
        return _marked_boxed(entry)

    def _forward(self, module: torch.fx.GraphModule, _: Any) -> Compiled:
        function, _ = self._compile(module, {})
        if function is None:
            return _boxed(module)
        function.is_guarded = aot.has_plain_arguments(module, len(self._names))
        return _marked_boxed(self._entry(function, module))

    @without_garbage_collection()
    def _backward(self, module: torch.fx.GraphModule, _: Any) -> Compiled:
        function, _ = self._compile(module, {})
        if function is None:
            return _boxed(module)
        function.donated = aot.donated_arguments()
        return _marked_boxed(_or_else(self._entry(function, module), _boxed(module)))

    def _entry(self, function: _core.Function, module: torch.fx.GraphModule) -> Callable[[list[Any]], Any]:
        return replaying(function, module.graph) if self._options.cuda_graphs else function.call_boxed

    def _compile(self, module: torch.fx.GraphModule, returned: Mapping[int, int]) -> tuple[_core.Function | None, bool]:
        """Nothing if the whole graph is left to PyTorch; and whether the function calls any of its operators."""
        if aot.has_merged_arguments(module):
            # AOTAutograd would bake the inputs' offsets into the graph, and nothing guards those.
            raise UnsupportedError("an input that it writes to shares memory with another")
        names = {position: self._names[index] for position, index in aot.argument_indices(module).items()}
        try:
            translation = translate(module, self._placement, self._settings, names, returned)
        except UnsupportedError as error:
            self._in_pytorch(module, str(error))
            return None, True
        on_gpu = self._executor == _core.Executor.CUDA
        if on_gpu:
            nvrtc.load()
        core = _core.Program(translation.graph, self._executor, self._options.gpu, self._options.fuse)
        setup = self._setup(translation.opaque_inputs)
        self.programs.append(Program(core, [fallback.operator for fallback in translation.fallbacks], setup))
        self._has_stores |= translation.has_stores
        for fallback in translation.fallbacks:
            _core.log_fallback(fallback.operator, fallback.reason, fallback.location, core)
        function = _core.Function(
            program=core,
            inputs=translation.inputs,
            dims=translation.dims,
            outputs=translation.outputs,
            prologue=translation.prologue,
            library=translation.library,
            allocators=allocators(on_gpu),
            numbers=setup.numbers,
            owner=self.programs[-1],
        )
        return function, bool(translation.library)

    def _setup(self, opaque_inputs: Mapping[int, torch.Tensor]) -> Setup:
        described = {position: Input.like("", example) for position, example in opaque_inputs.items()}
        return Setup(self._executor, self._options.gpu, self._options.fuse, described)

    def _in_pytorch(self, module: torch.fx.GraphModule, reason: str) -> Compiled:
        _core.log_fallback("the whole graph", reason, _core.Location())
        self.programs.append(Program(None, operators_in(module.graph), self._setup({})))
        module.meta["fuser_program"] = self.programs[-1]  # which so lives as long as what runs
        return module


def readable_name(placeholder: str) -> str:
    """Dynamo's "l_params_0_" as "params_0"."""
    name = re.sub(r"^[lg]_(self_)?|(?<=_)(modules|parameters|buffers)_", "", placeholder, flags=re.IGNORECASE)
    return name.strip("_") or placeholder


def _or_else(compiled: Compiled, eager: Compiled) -> Compiled:
    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except _core.OverlapError:
            pass
        return eager(*arguments)

    return call


def _marked_boxed(function: Callable[[list[Any]], Any]) -> Compiled:
    def call(arguments: list[Any]) -> Any:
        return function(arguments)

    call._boxed_call = True  # type: ignore[attr-defined]
    return call


def _boxed(module: torch.fx.GraphModule) -> Compiled:
    return _marked_boxed(as_traced(module))
