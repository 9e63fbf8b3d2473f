"""What users see of a compiled graph."""

import itertools
import json
import weakref
from collections import Counter
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from fuser import _core

_Record = TypeVar("_Record", "Kernel", "Boundary")
_SHOWN = 8  # kernels and boundaries in a summary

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


@dataclass(frozen=True)
class Boundary:
    """Why a producer and its consumer are in different kernels."""

    producer: str
    consumer: str
    reason: str
    kind: str
    message: str
    cost_us: float
    hint: str
    location: str


class Program:
    """One compiled graph. Its kernels and boundaries are those of its latest call."""

    def __init__(self, core: _core.Program | None, fallbacks: list[str]) -> None:
        """Without `core`, the whole graph runs in PyTorch."""
        self._core = core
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
        return [_record(Kernel, row | {"source": source}) for row, source in rows]

    @property
    def boundaries(self) -> list[Boundary]:
        """The costliest first."""
        if self._core is None:
            return []
        schedule = self._core.schedule()
        rows = zip(json.loads(schedule.json())["boundaries"], schedule.boundary_locations(), strict=True)
        return [_record(Boundary, row | {"location": location}) for row, location in rows]

    def __str__(self) -> str:
        kernels, boundaries = self.kernels, self.boundaries
        lines = _section(
            "kernels",
            [f"{k.name} on {k.device}: {len(k.nodes)} operations, {k.predicted_us:.1f} us" for k in kernels],
        )
        lines += _section(
            "boundaries",
            [
                f"{b.producer} -> {b.consumer} costs {b.cost_us:.1f} us ({b.reason}) {b.location}".rstrip()
                + f"\n    {b.message}\n    hint: {b.hint}"
                for b in boundaries
            ],
        )
        lines += _section("fallbacks", [f"{name} x{count}" for name, count in Counter(self.fallbacks).most_common()])
        return "\n".join(lines) or "no work"


def programs() -> list[Program]:
    """A Program for each graph that was compiled and is still alive, oldest first."""
    return list(_alive.values())


def forget_programs() -> None:
    _alive.clear()


def _record(kind: type[_Record], row: dict[str, Any]) -> _Record:
    return kind(**{field.name: row[field.name] for field in fields(kind)})


def _section(title: str, entries: list[str]) -> list[str]:
    if not entries:
        return []
    rest = [f"and {len(entries) - _SHOWN} more"] if len(entries) > _SHOWN else []
    return [f"{title} ({len(entries)}):", *(f"  {entry}" for entry in entries[:_SHOWN] + rest)]
