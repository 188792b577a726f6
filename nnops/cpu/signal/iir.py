"""The plans of recursive filters. `_core/signal/iir.py` explains chunks and runs."""

import numpy as np

from nnops._base.operand import ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.signal.iir import Iir
from nnops.cpu.runtime import target
from nnops.cpu.runtime.pool import Kernel

_MOST_RUNS = 32  # in a tile


def _sizes(problem: Iir) -> dict[str, int]:
    names = "lines", "length", "sections", "order", "states", "chunk", "chunks", "is_reversed", "has_state"
    return {name: getattr(problem, name) for name in names}


def _tile_width(problem: Iir) -> int:
    """Four vectors hide the latency of one step."""
    return min(4 * target.host().lanes(problem.result.dtype), _MOST_RUNS)


def _tile_cycles(problem: Iir) -> int:
    """For one sample of a tile's runs."""
    vectors = _tile_width(problem) // target.host().lanes(problem.result.dtype)
    return vectors * (8 + (2 * problem.states + problem.sections) * problem.parts)


class AcrossRunsPlan(Plan):
    """Each lane of a vector filters a run of its own."""

    def __init__(self, problem: Iir, config: None) -> None:
        dtype, width, lines = problem.result.dtype, _tile_width(problem), problem.lines
        # A line's last chunk may be shorter, so those runs have tiles of their own.
        early_tiles = ceil_div((problem.chunks - 1) * lines, width)
        constants = dict(dtype=dtype, width=width, parts=problem.parts, is_biquad=problem.order == 2)

        def filtering(tiles: int, is_final: bool) -> Kernel:
            sizes = _sizes(problem) | dict(early_tiles=early_tiles, is_final=is_final)
            cost = tiles * min(problem.chunk, problem.length) * _tile_cycles(problem)
            scratch = problem.states * width * dtype.itemsize
            return Kernel("iir.across_runs", constants, sizes, tiles, cost, scratch)

        self._final = filtering(early_tiles + ceil_div(lines, width), True)
        self._first = filtering(early_tiles, False) if early_tiles else None
        signals, size = lines // problem.parts, problem.states * problem.parts
        sizes = dict(signals=signals, size=size, chunks=problem.chunks)
        self._carry = Kernel(
            "iir.carry", dict(dtype=dtype), sizes, signals, signals * problem.chunks * size**2
        )
        self._starts = problem.chunks, lines * problem.states
        self.workspace = problem.chunks * lines * problem.states * dtype.itemsize + self._final.workspace

    def kernels(self) -> list[Kernel]:
        return [self._final] if self._first is None else [self._final, self._carry]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        x, coefficients, transitions, *state = inputs
        starts = np.empty(self._starts, out.dtype)
        starts[0] = state[0].ravel() if state else 0
        if self._first is not None:
            self._first(out, x, coefficients, starts)
            self._carry(starts, transitions)
        self._final(out, x, coefficients, starts)


def _line_cycles(problem: Iir) -> int:
    """For one sample of one line."""
    return 30 + 3 * problem.order // target.host().lanes(problem.result.dtype)


class AlongStatesPlan(Plan):
    """For a filter of high order on few lines: the lanes of a vector hold neighbouring states."""

    def __init__(self, problem: Iir, config: None) -> None:
        dtype, cost = problem.result.dtype, problem.lines * problem.length * _line_cycles(problem)
        scratch = (problem.order + 1) * dtype.itemsize
        self._kernel = Kernel(
            "iir.along_states", dict(dtype=dtype), _sizes(problem), problem.lines, cost, scratch
        )
        self.workspace = self._kernel.workspace

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], inputs[1], inputs[-1])


def _unless_one_long_section(problem: Iir) -> str | None:
    is_long = problem.sections == problem.parts == problem.chunks == 1 and problem.order > 16
    return None if is_long else "it takes one real section of high order, on whole lines"


ALGORITHMS: Algorithms = {
    Iir: [
        Algorithm[Iir](
            "across runs",
            AcrossRunsPlan,
            cost=lambda problem, _: ceil_div(problem.lines, _tile_width(problem)) * _tile_cycles(problem),
        ),
        Algorithm[Iir](
            "along states",
            AlongStatesPlan,
            _unless_one_long_section,
            cost=lambda problem, _: problem.lines * _line_cycles(problem),
        ),
    ]
}
