"""How maps and reductions lay their vectors over a walk: the axis that the lanes follow, and each operand's access."""

import enum
import functools
import math
from collections.abc import Sequence

from nnops._base.dtypes import DType
from nnops._base.operand import ceil_div
from nnops._core.expression import Expr
from nnops._core.map.effort import effort, is_exactly_rounded
from nnops._core.walk import Stream, Walk, footprint
from nnops.cpu.runtime import target
from nnops.cpu.runtime.memory import CACHE_LINE

_MIN_REUSE = 8  # of each element of an operand that is worth a copy in another order
_MAX_COPY = 2**21  # elements
_MISS_CYCLES = 2  # for each element, where a row uses only one of each cache line


class Access(enum.Enum):
    """Where the elements of a row lie."""

    DENSE = enum.auto()
    REPEATED = enum.auto()
    STRIDED = enum.auto()


def access_of(step: int) -> Access:
    return Access.DENSE if step == 1 else Access.STRIDED if step else Access.REPEATED


@functools.lru_cache(maxsize=256)
def _lane_bytes(expression: Expr) -> int:
    return max(node.dtype.itemsize // (2 if node.dtype.kind == "c" else 1) for node in expression.nodes())


def lanes_for(expression: Expr) -> int:
    return target.host().vector_bytes // _lane_bytes(expression)


def vectors_at_a_time(expression: Expr, accesses: Sequence[Access]) -> int:
    """Several hide the latency of long chains and of memory, but each makes the code longer."""
    work = effort(expression) + 16 * accesses.count(Access.STRIDED)
    return 4 if work <= 24 else 2 if work <= 128 or is_exactly_rounded(expression) else 1


def is_worth_copying(walk: Walk, stream: Stream) -> bool:
    """Whether a broadcast operand is small enough to be put in another order first."""
    return footprint(walk.shape, stream) <= min(math.prod(walk.shape) // _MIN_REUSE, _MAX_COPY)


def cycles_along(
    walk: Walk, axis: int, expression: Expr, dtypes: Sequence[DType], row_cycles: float
) -> float:
    """For each element, if the lanes follow this axis. The walk's first streams have these dtypes."""
    length, lanes = max(walk.shape[axis], 1), lanes_for(expression)
    per_vector = (effort(expression) + len(dtypes)) / 2
    cycles = (row_cycles + ceil_div(length, lanes) * per_vector) / length
    for stream, dtype in zip(walk.streams, dtypes, strict=False):
        step = stream.steps[axis]
        if access_of(step) is Access.STRIDED:
            share = (
                footprint(walk.shape, stream) / max(math.prod(walk.shape), 1)
                if is_worth_copying(walk, stream)
                else 1
            )
            cycles += share * (1 + _MISS_CYCLES * min(abs(step) * dtype.itemsize / CACHE_LINE, 1))
    return cycles
