"""Fourier transforms. A large one starts out in NumPy on all the threads, and moves to a kernel once that pays."""

import math
from functools import partial

import numpy as np

from nnops._base.interrupts import SHORT_SORT, if_long
from nnops._base.operand import contiguous
from nnops._base.slices import for_each, whole_lines
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.fourier.problem import FROM_REAL, TO_REAL, Fourier
from nnops.cpu.fourier.passes import Side, Transforms, lanes_of, near_root
from nnops.cpu.indexing.routines import RoutinePlan
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.promotion import Promotion

_LARGE = 2**14  # points in all
_SLICE = 2**16
_MAX_LINE = 2**14  # points: a task's lines should stay in a core's own cache
_MIN_SPLIT, _MIN_ROWS = 2**10, 4
_TABLE_BYTES = 256  # at most, for each point of a line
_KERNEL_PRICE = 0.6  # seconds


class _ManyLines(Plan):
    """One launch, on an array of shape (stacks, points, lines), or of (lines, points)."""

    def __init__(self, problem: Fourier) -> None:
        x, result, axis, length = problem.x, problem.result, problem.axis, problem.length
        real = np.finfo(result.dtype).dtype
        is_real = x.dtype.kind != "c" and problem.name not in TO_REAL
        self._dtype = real if is_real else np.result_type(real, 1j)
        outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])

        def side(width: int, stored: int, used: int) -> Side:
            steps = (stored * inner, 1, inner) if inner > 1 else (0, stored, 1)
            return Side(width, min(stored, used) * width, *(step * width for step in steps))

        source = side(2 - is_real, x.shape[axis], length // 2 + 1 if problem.name in TO_REAL else length)
        target = side(1 + (result.dtype.kind == "c"), result.shape[axis], length)
        counts = (outer, inner) if inner > 1 else (1, outer)
        sides, is_half = (source, target), problem.name in FROM_REAL + TO_REAL
        self._transforms = Transforms(
            real, length, problem.is_inverse, problem.scale, sides, *counts, is_half_spectrum=is_half
        )

    def kernels(self) -> list[Kernel]:
        return [self._transforms.kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._transforms(out, np.ascontiguousarray(inputs[0], self._dtype))


class _LongLines(Plan):
    """The four-step algorithm: each line is a matrix, whose columns are transformed, and then its rows."""

    def __init__(self, problem: Fourier) -> None:
        length, real = problem.length, np.finfo(problem.result.dtype).dtype
        rows, stacks = near_root(length), problem.result.size // problem.result.shape[problem.axis]
        columns, direction = length // rows, problem.is_inverse
        down = Side(2, 2 * rows, 2 * length, line_step=2, point_step=2 * columns)
        along = Side(2, 2 * columns, 2 * length, line_step=2 * columns, point_step=2)
        transposed = along._replace(line_step=2, point_step=2 * rows)
        self._halves = (
            Transforms(real, rows, direction, 1, (down, down), stacks, columns, whole=length),
            Transforms(real, columns, direction, problem.scale, (along, transposed), stacks, rows),
        )
        self._axis = problem.axis

    def kernels(self) -> list[Kernel]:
        return [self._halves[0].kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        x, lines = (np.moveaxis(array, self._axis, -1) for array in (inputs[0], out))
        between = aligned_empty(out.size, out.dtype)
        self._halves[0](between, np.ascontiguousarray(x))
        result = lines if lines.flags.c_contiguous else np.empty(lines.shape, out.dtype)
        self._halves[1](result, between)
        if result is not lines:
            lines[...] = result


def _is_split(problem: Fourier) -> bool:
    """Whether its lines are too long for a task, or too few to fill its lanes."""
    lines = math.prod(problem.x.shape[problem.axis + 1 :])
    lines = lines if lines > 1 else math.prod(problem.x.shape[: problem.axis])
    is_few = 2 * lines < lanes_of(np.finfo(problem.result.dtype).dtype)
    is_long = problem.length > _MAX_LINE or (is_few and problem.length >= _MIN_SPLIT)
    return is_long and near_root(problem.length) >= _MIN_ROWS


def _has_kernel(problem: Fourier) -> bool:
    """It has none for a long line whose length is nearly a prime."""
    return problem.length // (near_root(problem.length) if _is_split(problem) else 1) <= 2 * _MAX_LINE


class _AsComplex(Plan):
    """Any transform, as a complex one on whole lines. A real signal's spectrum is completed, or cut."""

    def __init__(self, problem: Fourier) -> None:
        shape = list(problem.result.shape)
        shape[problem.axis] = problem.length
        self._problem = problem
        self._layout = contiguous(tuple(shape), np.result_type(problem.result.dtype, 1j))
        name = "ifft" if problem.is_inverse else "fft"
        full = Fourier(self._layout, name, self._layout, problem.axis, problem.length, problem.norm)
        self._complex = (_LongLines if _is_split(full) else _ManyLines)(full)

    def kernels(self) -> list[Kernel]:
        return list(self._complex.kernels())

    def _completed(self, x: HostArray) -> HostArray:
        name, length, (shape, dtype, *_) = self._problem.name, self._problem.length, self._layout
        if name not in TO_REAL and (x.shape, x.dtype) == (shape, dtype):
            return x
        given = np.moveaxis(x, self._problem.axis, 0)[: length // 2 + 1 if name in TO_REAL else length]
        lines = np.moveaxis(full := np.empty(shape, dtype), self._problem.axis, 0)
        lines[: len(given)], lines[len(given) :] = given, 0
        if name in TO_REAL:
            lines.imag[:: length // 2 if length % 2 == 0 else length] = 0
            np.conjugate(lines[(length - 1) // 2 : 0 : -1], out=lines[length // 2 + 1 :])
        return full

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        name, axis = self._problem.name, self._problem.axis
        result = np.empty(*self._layout[:2]) if name in FROM_REAL + TO_REAL else out
        self._complex.run(result, self._completed(inputs[0]))
        if name in TO_REAL:
            out[...] = result.real
        elif name in FROM_REAL:
            out[...] = np.split(result, [out.shape[axis]], axis)[0]


def kernel_plan(problem: Fourier) -> Plan:
    name, is_even = problem.name, problem.length % 2 == 0
    is_direct = name in ("fft", "ifft", "rfft") or (name == "irfft" and is_even)
    return _ManyLines(problem) if is_direct and not _is_split(problem) else _AsComplex(problem)


class LargePlan(Plan):
    def __init__(self, problem: Fourier, config: None) -> None:
        self._problem, self._promotion = problem, None
        if _has_kernel(problem):
            self.resident = problem.length + _TABLE_BYTES * min(problem.length, _MAX_LINE)
            kind = "fourier", np.finfo(problem.result.dtype).dtype
            self._promotion = Promotion(kind, partial(kernel_plan, problem), False, _KERNEL_PRICE)

    def _in_slices(self, out: HostArray, x: HostArray) -> None:
        def transform(key: tuple[slice, ...]) -> None:
            out[key] = self._problem.on_host(x[key])

        keys = whole_lines(out.shape, self._problem.axis, _SLICE)
        if_long(self._problem.length > SHORT_SORT, for_each)(transform, keys)

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        if self._promotion is None:
            self._in_slices(out, *inputs)
        else:
            self._promotion.run(self._in_slices, out, *inputs)


def _unless_large(problem: Fourier) -> str | None:
    return None if problem.result.size >= _LARGE and problem.x.size else "one call of NumPy is as fast"


ALGORITHMS: Algorithms = {
    Fourier: [Algorithm("threads", LargePlan, _unless_large), Algorithm("numpy", RoutinePlan)]
}
