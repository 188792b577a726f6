"""The pick primitive: each output is one input, chosen axis by axis. Reflecting and wrapping pads are picks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from nnops._base.frozen import frozen
from nnops._base.operand import Operand
from nnops._base.tensor import HostArray
from nnops._core.backend import Problem
from nnops._core.filtering.boundary import FROM_NUMPY, sources
from nnops._core.resample.problem import RANK, folded


@frozen
class Choices(ABC):
    """The `kept` outputs from `before` on are the first inputs, in order. A table holds the others' sources."""

    size: int
    out: int
    before: int
    kept: int

    @abstractmethod
    def table(self) -> HostArray: ...


@frozen
class Margins(Choices):
    mode: str

    def table(self) -> HostArray:
        at = np.r_[-self.before : 0, self.size : self.out - self.before]
        return sources(at, self.size, FROM_NUMPY[self.mode])


_UNIT = Margins(1, 1, 0, 1, "edge")


@frozen
class Pick(Problem):
    """The input has shape (images, depth, rows, columns, channels). It and the result lie as a `Resample`'s do."""

    images: int
    axes: tuple[Choices, ...]
    channels: int
    x_gap: int = 0
    y_gap: int = 0

    def parameters(self) -> dict[str, object]:
        return {"along": tuple(axis for axis in self.axes if axis is not _UNIT)}

    def sizes(self) -> dict[str, int]:
        """``*_table`` is where an axis's part of the table starts."""
        sizes: dict[str, int] = {}
        start = 0
        for name, axis in zip(("depth", "rows", "columns"), self.axes, strict=True):
            sizes |= {f"{name}_{key}": getattr(axis, key) for key in ("size", "out", "before", "kept")}
            sizes[f"{name}_table"], start = start, start + axis.out - axis.kept
        return sizes

    @property
    def table_bytes(self) -> int:
        return 4 * sum(axis.out - axis.kept for axis in self.axes)

    def table(self) -> HostArray:
        return np.concatenate([axis.table() for axis in self.axes], dtype=np.int32)


def pick(x: Operand, first: int, axes: Sequence[Choices]) -> Pick:
    result, images, channels = folded(x, first, [axis.out for axis in axes], x.dtype)
    return Pick(result, images, (*[_UNIT] * (RANK - len(axes)), *axes), channels)


def extension(operands: Sequence[Operand], first: int, mode: str, *margins: int) -> Pick:
    """The rule that pads up to RANK neighbouring axes. The margins are listed as before, after, for each axis."""
    (x,) = operands
    sides = zip(x.shape[first:], margins[::2], margins[1::2], strict=False)
    return pick(x, first, [Margins(n, before + n + after, before, n, mode) for n, before, after in sides])
