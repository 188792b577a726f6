"""The stencil primitive: a map whose operands may be rolled or padded as they are read."""

from dataclasses import replace
from typing import NamedTuple

from nnops._base.dtypes import DType
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, memory_order
from nnops._core.backend import Problem
from nnops._core.expression import Expr
from nnops._core.map.problem import Map, operation_count
from nnops._core.walk import Guard, Stream, Walk


class Seam(NamedTuple):
    """Where a guard holds, a tap reads `jump` elements further on. With no jump, it reads its fill value there."""

    guard: int
    jump: int | None


class Tap(NamedTuple):
    """One input of a stencil's expression. It reads the input `source`."""

    source: int
    stream: Stream
    seams: tuple[Seam, ...] = ()
    fill: Expr | None = None  # a constant


@frozen
class Stencil(Problem):
    """A guard's coordinate is the index along one axis, plus a constant. The result overlaps no tap with seams."""

    inputs: tuple[Operand, ...]
    expression: Expr
    taps: tuple[Tap, ...]
    guards: tuple[Guard, ...] = ()

    @property
    def flops(self) -> int:
        return self.result.size * operation_count(self.expression)

    def parameters(self) -> dict[str, object]:
        return {"expression": self.expression, "taps": len(self.taps)}

    @property
    def dtypes(self) -> tuple[DType, ...]:
        """Of the taps."""
        return tuple(self.inputs[tap.source].dtype for tap in self.taps)

    def walk(self) -> Walk:
        """The result, the taps and the guards' coordinates, in the result's memory order."""
        streams = (tap.stream for tap in self.taps), (guard.coordinate for guard in self.guards)
        whole = Walk(self.result.shape, (Stream(self.result.strides), *streams[0], *streams[1]))
        return whole.along(memory_order(self.result.strides)).simplified()

    def with_long_rows(self) -> "Stencil":
        """The guards along the second fastest axis count elements instead, if that lets the two fastest become one.

        So a row of an image that is rolled sideways is all its pixels' channels, and not just one pixel's.
        """
        shape = self.result.shape
        axes = [axis for axis in memory_order(self.result.strides) if shape[axis] > 1]
        if len(axes) < 2:
            return self
        outer, inner = axes[-2:]
        data, n = (self.result.strides, *(tap.stream.steps for tap in self.taps)), shape[inner]
        if any(steps[outer] != n * steps[inner] for steps in data) or any(
            g.coordinate.steps[inner] for g in self.guards
        ):
            return self
        flat = tuple({outer: n, inner: 1}.get(axis, 0) for axis in range(len(shape)))
        guards = (
            Guard(Stream(flat, g.coordinate.start * n), g.limit * n) if g.coordinate.steps[outer] else g
            for g in self.guards
        )
        return replace(self, guards=tuple(guards))


def as_stencil(problem: Map | Stencil) -> Stencil:
    """A map is a stencil with no seams."""
    if isinstance(problem, Stencil):
        return problem
    taps = tuple(Tap(position, Stream(x.strides)) for position, x in enumerate(problem.inputs))
    return Stencil(problem.result, problem.inputs, problem.expression, taps)
