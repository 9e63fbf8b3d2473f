"""What `fuser.report` returns."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fuser import _core
from fuser.program import Program
from fuser.reporting import harness, source


@dataclass(frozen=True)
class Check:
    name: str
    status: str  # "passed", "failed" or "error"
    text: str


@dataclass(frozen=True)
class Timing:
    executor: str
    compute_type: str
    us: float
    peak_bytes: int
    predicted: bool


@dataclass
class GraphReport:
    """One of Dynamo's graphs."""

    name: str
    compute_types: tuple[str, ...]
    checks: list[Check] = field(default_factory=list)
    times: list[Timing] = field(default_factory=list)
    programs: list[Program] = field(default_factory=list, repr=False)
    """The forward one, and then the backward one if it needs gradients."""
    files: list[str] = field(default_factory=list, repr=False)
    _source: str = field(default="", repr=False)
    _inputs: list[str] | None = field(default=None, repr=False)

    @property
    def passed(self) -> bool:
        return all(check.status == "passed" for check in self.checks)

    def script(self, executor: str = "fuser", *, saved_inputs: str | None = None, **defaults: Any) -> str:
        """`defaults` are those of its options: `compute_type`, `check_consistency` and `benchmark`."""
        if executor not in harness.EXECUTORS:
            raise _core.InputError(f"unknown executor '{executor}'; there are {', '.join(harness.EXECUTORS)}")
        if not self._source or self._inputs is None:
            raise _core.InputError(f"{self.name} has no script: {self.checks[0].text}")
        usual = {"compute_type": self.compute_types[-1], "check_consistency": False, "benchmark": False}
        return source.script_source(self._source, self._inputs, saved_inputs, executor=executor, **usual | defaults)

    def write_script(self, path: str | os.PathLike[str], executor: str = "fuser", **defaults: Any) -> Path:
        """Writes `script(executor)` to a file, whole or not at all."""
        _core.write_file(os.fspath(path), self.script(executor, **defaults))
        return Path(path)

    def __str__(self) -> str:
        lines = [f"{check.name}: {check.status}: {check.text.strip().splitlines()[0]}" for check in self.checks]
        lines += [
            f"{row.executor}, {row.compute_type}: {row.us:.1f} us{' predicted' * row.predicted}, "
            f"{row.peak_bytes} bytes at the peak"
            for row in self.times
        ]
        return "\n  ".join([self.name, *lines])


class Report(list[GraphReport]):
    """A list of graphs that prints as a summary."""

    folder: Path | None = None

    @property
    def graphs(self) -> list[GraphReport]:
        return list(self)

    @property
    def passed(self) -> bool:
        return all(graph.passed for graph in self)

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "nothing was compiled"

    __repr__ = __str__
