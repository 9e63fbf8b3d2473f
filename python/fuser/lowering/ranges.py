"""Reads, for each position along an axis, a range of positions that arithmetic gives. Pooling and padding use it."""

from dataclasses import dataclass

from fuser.lowering.indexing import take_along
from fuser.lowering.pointwise import clamped
from fuser.lowering.scalars import Size
from fuser.lowering.value import Value, where


@dataclass(frozen=True)
class Ranges:
    """Vectors of the first position of each range and of the one past its last. None is longer than `width`."""

    start: Value
    stop: Value
    width: Size
    step: int = 1

    def positions(self, size: Size) -> tuple[Value, Value]:
        """Matrices with a row for each range: positions on an axis of some size, and which of them count."""
        steps = self.start.builder.arange(self.width)
        positions = self.start.unsqueeze(1) + (steps if self.step == 1 else steps * self.step)
        counts = (positions >= 0) & (positions < size) & (positions < self.stop.unsqueeze(1))
        return clamped(positions, 0, size - 1), counts

    def sums(self, x: Value, axis: int) -> Value:
        positions, counts = self.positions(x.shape[axis])
        taken = take_along(x, axis, positions)
        return where(counts.along(axis + 1, taken.rank), taken, 0).reduce("sum", [axis + 1])
