"""A cascade of recursive filters, each in transposed direct form II, along the lines of an array.

Each sample depends on the one before it, so a few long lines leave most of a device idle. They are cut into chunks:

1. Every chunk but the last is filtered from a state of zeros, and only its final state is kept.
2. The filter is linear, so the true state at the start of each chunk follows from a short recurrence,
   ``start[c + 1] = transition @ start[c] + final[c]``, where `transition` is what a chunk of zeros does to a state.
3. Every chunk is filtered again, from its true state.

A *run* is one chunk of one line. Runs are numbered chunk by chunk, and so are their states in memory.
"""

import decimal
import functools
from collections.abc import Sequence

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, ceil_div, contiguous
from nnops._base.tensor import HostArray
from nnops._core.backend import Problem

RADIX = 16  # step 2 may be a parallel scan, each pass of which reaches back over so many times more chunks
_SHORTEST_CHUNK, _LONGEST_CHUNK = 64, 4096
_MOST_CARRIED = 32  # numbers in a state: step 2 costs their square, and its matrices their cube
_LARGEST_ENTRY = 4  # of a transition that is applied
# Squaring a transition loses twice the digits by which it has grown.
_EXACT = decimal.Context(prec=80, traps=[])


@frozen
class Iir(Problem):
    """The result is flat: the filtered lines, and after them each line's final state.

    The inputs are contiguous, and of one real dtype:

    - the lines;
    - the coefficients (sections, 2, order + 1, parts): each section's b and a, with ``a[0] == 1``;
    - the `transitions`, which matter only if there are several chunks;
    - with `has_state`, the first states (lines, sections, order).

    With two `parts`, the filter is complex, and each pair of neighbouring lines is a real and an imaginary part.
    """

    lines: int
    length: int
    sections: int
    order: int
    parts: int
    chunk: int
    is_reversed: bool  # time runs from a line's end to its start
    has_state: bool

    @property
    def states(self) -> int:
        return self.sections * self.order

    @property
    def chunks(self) -> int:
        return max(1, ceil_div(self.length, self.chunk))

    @property
    def flops(self) -> int:
        return self.lines * self.length * self.sections * (4 * self.order + 1) * self.parts

    def parameters(self) -> dict[str, object]:
        return {"sections": self.sections, "order": self.order, "chunks": self.chunks}


def iir(operands: Sequence[Operand], chunk: int, is_reversed: bool) -> Iir:
    x, coefficients, _, *state = operands
    (lines, length), (sections, _, taps, parts) = x.shape, coefficients.shape
    result = contiguous((lines * (length + sections * (taps - 1)),), x.dtype)
    return Iir(result, lines, length, sections, taps - 1, parts, chunk, is_reversed, bool(state))


def _one_step(coefficients: HostArray) -> HostArray:
    """What a sample of zero does to the state, as a matrix of decimals. Imaginary parts follow the real ones."""
    sections, _, taps, parts = coefficients.shape
    exact = np.vectorize(decimal.Decimal, [object])(coefficients.astype(float))
    size = parts * sections * (taps - 1)
    states = np.identity(size, object).reshape(parts, sections, taps - 1, size)  # the last axis is the column

    def times(factor: HostArray, value: HostArray) -> HostArray:
        turned = np.stack([-value[1], value[0]]) * factor[1] if parts == 2 else 0
        product: HostArray = value * factor[0] + turned
        return product

    x = np.zeros((parts, size), object)
    for section, (b, a) in enumerate(exact):
        state = states[:, section]
        y = times(b[0], x) + state[:, 0]
        for k in range(1, taps):
            state[:, k - 1] = times(b[k], x) - times(a[k], y) + (state[:, k] if k < taps - 1 else 0)
        x = y
    return states.reshape(size, size)


@functools.lru_cache(maxsize=64)
def _doublings(data: bytes, shape: Shape, dtype: DType, count: int) -> tuple[HostArray, int]:
    """The transitions over 1, 2, 4, ... samples, and the fewest samples from which on they are all safe to apply.

    A narrow filter's transition has huge entries that cancel, until it decays. Applying it would round far worse
    than filtering does. Only each section's own entries count, as the others hold the gains between sections too.
    """
    sections, _, taps, parts = shape
    section = np.tile(np.arange(sections).repeat(taps - 1), parts)
    powers = np.zeros((count, len(section), len(section)), dtype)
    with decimal.localcontext(_EXACT), np.errstate(over="ignore"):
        matrix = _one_step(np.frombuffer(data, dtype).reshape(shape))
        for power in powers:
            power[...] = matrix.astype(float)
            if not power.any() or not np.isfinite(power).all():
                break
            matrix = matrix @ matrix
    if not np.isfinite(powers).all():
        return powers, 2**count
    sizes = abs(powers[:, section[:, None] == section]).max(1)
    return powers, 2 ** int(np.flatnonzero(sizes > _LARGEST_ENTRY).max(initial=-1) + 1)


def chunking(coefficients: HostArray, lines: int, length: int, runs: int) -> tuple[int, HostArray] | None:
    """A length of chunk that gives about so many runs, and the transitions over 1, RADIX, RADIX**2, ... chunks.

    It is None if the lines should stay whole: they are many or short, or the filter is long or remembers too much.
    """
    sections, _, taps, parts = shape = coefficients.shape
    if 8 * lines >= runs or length < 4 * _SHORTEST_CHUNK or sections * (taps - 1) * parts > _MOST_CARRIED:
        return None
    powers, safe = _doublings(coefficients.tobytes(), shape, coefficients.dtype, length.bit_length())
    wanted = min(1 << (lines * length // runs).bit_length() >> 1, _LONGEST_CHUNK)
    chunk = max(wanted, safe, _SHORTEST_CHUNK)
    return (chunk, powers[chunk.bit_length() - 1 :: RADIX.bit_length() - 1]) if 4 * chunk <= length else None
