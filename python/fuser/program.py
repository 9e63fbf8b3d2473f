"""What users see of a compiled graph."""

import itertools
import json
import os
import weakref
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, TypeVar

from fuser import _core, repro
from fuser.answer import Answer
from fuser.inputs import Input, Inputs, inputs_of

_Record = TypeVar("_Record", "Kernel", "Boundary")

_alive: "weakref.WeakValueDictionary[int, Program]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


@dataclass(frozen=True)
class Kernel:
    """A generated kernel, or work on the host if `device` is "cpu"."""

    name: str
    device: str
    nodes: list[str]
    bytes: int
    predicted_us: float
    source: str
    _last_call: Callable[[], _core.LastCall] = field(repr=False, compare=False)
    _on_gpu: bool = field(repr=False, compare=False)

    def last_inputs(self) -> Inputs:
        """What it read in its latest call."""
        return inputs_of(self._last_call(), self._on_gpu, {})

    @property
    def ir(self) -> str:
        """This kernel alone as a graph file, with the sizes, strides and scalars of its latest call."""
        return self._last_call().graph_file()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `ir` to a file, which `fuser run` takes."""
        _core.write_file(os.fspath(path), self.ir)


@dataclass(frozen=True)
class Boundary:
    """Why a producer and its consumer are in different kernels."""

    producer: str
    consumer: str
    reason: str
    kind: str
    message: str
    bytes: int
    cost_us: float
    hint: str
    location: str


@dataclass(frozen=True)
class Setup:
    """What it takes, besides its graph, to run a program again."""

    executor: _core.Executor
    gpu: str | None
    fuse: bool
    opaque_inputs: dict[int, Input]  # by position
    numbers: dict[int, float] = field(default_factory=dict)  # see python/core/function.h

    @property
    def on_gpu(self) -> bool:
        return self.executor == _core.Executor.CUDA


class Program:
    """One compiled graph. Its kernels and boundaries are those of its latest call."""

    def __init__(self, core: _core.Program | None, fallbacks: list[str], setup: Setup) -> None:
        """Without `core`, the whole graph runs in PyTorch."""
        self._core = core
        self._setup = setup
        self.fallbacks = fallbacks
        """The operators handed to PyTorch, other than matrix products, convolutions and attention."""
        _alive[next(_numbers)] = self

    @property
    def ir(self) -> str:
        """The graph as text. It is empty if the whole graph runs in PyTorch."""
        return self._core.text() if self._core else ""

    @property
    def kernels(self) -> list[Kernel]:
        if self._core is None:
            return []
        schedule = self._core.schedule()
        rows = zip(json.loads(schedule.json())["kernels"], schedule.sources(), strict=True)
        calls = partial(_core.last_kernel_call, self._core, schedule)
        return [
            _record(
                Kernel, row | {"source": source, "_last_call": partial(calls, number), "_on_gpu": self._setup.on_gpu}
            )
            for number, (row, source) in enumerate(rows)
        ]

    @property
    def boundaries(self) -> list[Boundary]:
        """The costliest first."""
        if self._core is None:
            return []
        return [_record(Boundary, row) for row in json.loads(self._core.schedule().json())["boundaries"]]

    def why(self, a: str, b: str) -> Answer:
        """Why two values, named as in `ir`, do or do not share a kernel."""
        if self._core is None:
            raise _core.InputError("this whole graph runs in PyTorch; FUSER_LOGS=fallback says why")
        return Answer(**json.loads(self._core.schedule().why(a, b)))

    def last_inputs(self) -> Inputs:
        """The inputs of its latest call, even one that failed; before any, those that it was traced with."""
        return inputs_of(self._last_call(), self._setup.on_gpu, self._setup.opaque_inputs)

    def repro(self) -> str:
        """A Python script that repeats its latest call."""
        setup = self._setup
        settings = {"executor": setup.executor.name.lower(), "gpu": setup.gpu, "fuse": setup.fuse}
        return repro.script(self.ir, self._last_call(), self.last_inputs(), setup.numbers, settings)

    def _last_call(self) -> _core.LastCall:
        if self._core is None:
            raise _core.InputError("this whole graph runs in PyTorch, so fuser does not see its calls")
        return _core.last_call(self._core)

    def __str__(self) -> str:
        text = self._core.schedule().summary() if self._core else "the whole graph runs in PyTorch\n"
        fallbacks = [f"{count} x {name}" for name, count in Counter(self.fallbacks).most_common()]
        return text + f"fallbacks: {', '.join(fallbacks)}" if fallbacks else text.rstrip()


def programs() -> list[Program]:
    """A Program for each graph that was compiled and is still alive, oldest first."""
    return list(_alive.values())


def forget_programs() -> None:
    _alive.clear()


def _record(kind: type[_Record], row: dict[str, Any]) -> _Record:
    return kind(**{each.name: row[each.name] for each in fields(kind)})
