"""Captures a function's graphs, and examines each by itself."""

import contextlib
import dataclasses
import functools
import json
import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.exc import RestartAnalysis

from fuser import _core
from fuser.backend import Compilation, Options, readable_name, uses_gpu
from fuser.explanation import with_new_code
from fuser.lowering import Placement
from fuser.reporting import harness, source
from fuser.reporting.results import Check, GraphReport, Report, Timing
from fuser.tensors import DTYPE_NAMES


def report(
    fn: Callable[..., Any],
    /,
    *args: Any,
    folder: str | os.PathLike[str] | None = None,
    compile_kwargs: Mapping[str, Any] | None = None,
    check_consistency: bool = True,
    check_benchmark: bool = True,
    save_inputs: bool = False,
    **kwargs: Any,
) -> Report:
    """Calls `fn(*args, **kwargs)` once, in eager, and then checks and times each of its graphs on copies of its inputs.

    With a `folder`, it writes scripts and index.html there. A graph without a tensor on a GPU runs in the emulator.
    `compile_kwargs` go to torch.compile.
    """
    if save_inputs and folder is None:
        raise _core.InputError("save_inputs needs a folder")
    settings = {"dynamic": False, **(compile_kwargs or {})}
    options = Options.parse(settings.pop("mode", None), settings.pop("options", None))
    files = None if folder is None else _core.ReportFolder(os.fspath(folder))
    examiners: list[_Examiner] = []

    def backend(module: torch.fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        examiner = _Examiner(f"graph{len(examiners)}", module, options, files)
        examiner.trace(example_inputs)
        examiners.append(examiner)
        return examiner.run_in_eager

    torch.compile(with_new_code(fn), backend=backend, **settings)(*args, **kwargs)
    # Dynamo keeps the backend, which should not keep the copies of the inputs.
    pending, examiners = [each for each in examiners if each.has_run], []
    with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        for examiner in pending:
            examiner.examine(check_consistency, check_benchmark, save_inputs)
    result = Report(examiner.graph for examiner in pending)
    if files is not None and folder is not None:
        title = getattr(fn, "__name__", type(fn).__name__)
        entries = [examiner.page_entry(check_benchmark) for examiner in pending]
        files.write_page(json.dumps({"title": str(title), "graphs": entries}))
        result.folder = Path(folder)
        print(f"fuser: the report is in {result.folder}")
    for examiner in pending:
        examiner.graph = GraphReport("", ())  # lets go of its Programs
    return result


class _Examiner:
    def __init__(
        self, name: str, module: torch.fx.GraphModule, options: Options, files: _core.ReportFolder | None
    ) -> None:
        self.graph = GraphReport(name, harness.COMPUTE_TYPES[:1])
        self.has_run = False
        self._module = module
        self._files = files
        self._inputs: list[Any] = []
        self._floats = source.wrapped_floats(module)
        self._saved: str | None = None
        self._on_gpu = uses_gpu(module)
        if self._on_gpu:
            self._executor = _core.Executor.CUDA
        elif options.executor == "reference":
            self._executor = _core.Executor.REFERENCE
        else:
            self._executor = _core.Executor.EMULATOR
        self._options = dataclasses.replace(options, executor=self._executor.name.lower())

    def trace(self, example_inputs: Sequence[Any]) -> None:
        """Its Programs come from the graph itself, which has the user's names and lines. They never run."""
        dynamic = bool(self._floats) or any(isinstance(each, torch.SymInt) for each in example_inputs)
        with self._noting("script"):
            self.graph._source = source.graph_source(self._module, dynamic, dataclasses.asdict(self._options))
        placement = Placement.ACTUAL if self._on_gpu else Placement.STAND_IN
        compilation = Compilation(self._module, self._options, self._executor, placement)
        with self._noting("compilation"), torch._functorch.config.patch(force_non_lazy_backward_lowering=True):
            compilation.run(example_inputs)
        self.graph.programs = compilation.programs

    def run_in_eager(self, *arguments: Any) -> Any:
        """Takes the graph's place in the function, and keeps a copy of its first inputs."""
        is_first, self.has_run = not self.has_run, True
        if is_first:
            with self._noting("inputs"):
                self._inputs = [each.item() if at in self._floats else _copy(each) for at, each in enumerate(arguments)]
                self.graph._inputs = self._input_sources()
        outputs = self._module(*arguments)
        if is_first and any(map(harness.is_trained, outputs)) and torch.is_grad_enabled():
            self.graph.compute_types = harness.COMPUTE_TYPES
        return outputs

    def examine(self, check_consistency: bool, check_benchmark: bool, save_inputs: bool) -> None:
        if self.graph._source and self.graph._inputs is not None:
            if save_inputs:
                self._save_inputs()
            # The scripts come first, in case this process does not survive the graph.
            for kind in ["consistency"] * check_consistency + ["benchmark"] * check_benchmark:
                script = self.graph.script(
                    saved_inputs=self._saved, check_consistency=kind == "consistency", benchmark=kind == "benchmark"
                )
                self._write(f"{kind}/{self.graph.name}.py", script)
            for compute_type in self.graph.compute_types:
                self._run_with_fuser(compute_type, check_consistency)
            for compute_type in self.graph.compute_types * check_benchmark:
                self._benchmark(compute_type)
        self._inputs = []

    def page_entry(self, measures: bool) -> dict[str, Any]:
        graph, described = self.graph, []
        trains = len(graph.compute_types) > 1 and len(graph.programs) == 2
        for number, program in enumerate(graph.programs):
            if program._core is None:
                continue
            title = ("forward", "backward")[number] if trains else f"forward{number or ''}"
            with self._noting(f"the page of {title}"):
                self._write(f"graphs/{graph.name}_{title}.fuse", program._last_call().graph_file())
                described.append(
                    json.loads(_core.program_json(program._core, title, measures and program._setup.on_gpu))
                )
        return {
            "name": graph.name,
            "checks": list(map(dataclasses.asdict, graph.checks)),
            "times": list(map(dataclasses.asdict, graph.times)),
            "fallbacks": [operator for program in graph.programs for operator in program.fallbacks],
            "files": graph.files,
            "programs": described,
        }

    @functools.cached_property
    def _subject(self) -> harness.Subject:
        return source.subject_of(self.graph._source)

    def _run_with_fuser(self, compute_type: str, checks: bool) -> None:
        with self._noting(f"fuser, {compute_type}", "fuser", compute_type):
            if checks:
                passed, text = harness.check(self._subject, "fuser", self._inputs, compute_type)
                self.graph.checks.append(Check(f"consistency, {compute_type}", "passed" if passed else "failed", text))
            else:
                self._subject.step(self._subject.function("fuser"), self._inputs, compute_type)()

    def _benchmark(self, compute_type: str) -> None:
        if self._on_gpu:
            for executor in harness.EXECUTORS:
                with self._noting(f"benchmark of {executor}, {compute_type}", executor, compute_type):
                    measured = harness.measure(self._subject, executor, self._inputs, compute_type)
                    self.graph.times.append(Timing(executor, compute_type, *measured, predicted=False))
            return
        chosen = self.graph.programs[: 1 if compute_type != self.graph.compute_types[-1] else None]
        cores = [program._core for program in chosen if program._core is not None]
        for executor, fuse in (("unfused", False), ("fuser", True)) if cores else ():
            with self._noting(f"prediction for {executor}, {compute_type}"):
                times, peaks = zip(*(_core.predict(core, fuse) for core in cores), strict=True)
                self.graph.times.append(Timing(executor, compute_type, sum(times), sum(peaks), predicted=True))

    def _input_sources(self) -> list[str]:
        """A program knows what its integers index. Their real values stay out of the scripts."""
        cores = [program for program in self.graph.programs[:1] if program._core is not None]
        valid = {each.name: each.valid for program in cores for each in program.last_inputs()}
        names = [readable_name(node.name) for node in self._module.graph.find_nodes(op="placeholder")]
        return [
            source.input_source(value, valid.get(name, range(1)))
            for name, value in zip(names, self._inputs, strict=True)
        ]

    @contextlib.contextmanager
    def _noting(self, name: str, executor: str | None = None, compute_type: str = "") -> Iterator[None]:
        """Turns an error into a check, and writes it down with a script that repeats it."""
        try:
            yield
        except RestartAnalysis:
            raise
        except Exception as error:
            self.graph.checks.append(Check(name, "error", "".join(traceback.format_exception_only(error)).strip()))
            stem = f"failures/{self.graph.name}_{len(self.graph.checks) - 1}"
            self._write(f"{stem}.txt", f"{name}\n\n{traceback.format_exc()}")
            if executor is not None:
                script = self.graph.script(
                    executor,
                    saved_inputs=self._saved,
                    compute_type=compute_type,
                    benchmark=name.startswith("benchmark"),
                )
                self._write(f"{stem}.py", script)

    def _save_inputs(self) -> None:
        tensors = {
            f"input{number}": each.detach().to_dense().cpu()
            for number, each in enumerate(self._inputs)
            if isinstance(each, torch.Tensor) and each.dtype in DTYPE_NAMES
        }
        self._write(name := f"inputs/{self.graph.name}.safetensors", _core.safetensors_bytes(tensors))
        self._saved = f"../{name}"

    def _write(self, name: str, contents: str | bytes) -> None:
        if self._files is not None:
            self._files.write(name, contents.encode(errors="replace") if isinstance(contents, str) else contents)
            self.graph.files.append(name)


def _copy(value: Any) -> Any:
    """It is a leaf only if `value` is."""
    copy = harness.duplicate(value, harness.is_trained(value))
    with torch.enable_grad():
        return copy.clone() if harness.is_trained(value) and not value.is_leaf else copy
