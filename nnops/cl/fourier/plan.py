"""Fourier transforms.

A line that fits in local memory takes one pass, and a longer one several. A length with a large prime factor becomes a
convolution, by Bluestein's algorithm. A real signal of even length along the last axis is read as complex pairs.
"""

import functools
import math

import numpy as np

from nnops._base.dtypes import complex64
from nnops._base.operand import Operand, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.copy.problem import padded
from nnops._core.fourier.problem import FROM_REAL, TO_REAL, Fourier
from nnops.cl.driver.context import Context
from nnops.cl.fourier import factors, steps
from nnops.cl.fourier.steps import POINTS, SECTOR, SLOTS_PER_ITEM, Ends, Form, Mode, Pass, Step
from nnops.cl.map.plan import CopyPlan

_FEWEST_LINES = 2 * SECTOR  # in a tile whose lines lie across memory
_CACHED = 2**19  # points: for so few, another launch costs more than reading parts of sectors
_FORMS = dict.fromkeys(FROM_REAL, Form.FROM_REAL) | dict.fromkeys(TO_REAL, Form.TO_REAL)


class _Sequence:
    """Collects steps. Each method continues from `x`, the layout of the result so far."""

    def __init__(self, context: Context, group: int, x: Operand) -> None:
        self._context, self._group, self.x = context, group, x
        self.steps: list[Step] = []

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        self.x = step.result

    def pointwise(
        self, points: int, mode: Mode, length: int, ends: Ends, weights: np.ndarray | None = None
    ) -> None:
        self._add(steps.pointwise(self._context, self.x, points, mode, length, ends, weights))

    def _pass_lengths(self, length: int) -> list[int] | None:
        (outer, _, inner), capacity = self.x.shape, POINTS * self._group
        lines = min(inner, _FEWEST_LINES) if outer * length * inner > _CACHED else 1
        return factors.pass_lengths(
            length, max(capacity // lines, POINTS), max(capacity // _FEWEST_LINES, POINTS)
        )

    def transform(self, length: int, ends: Ends) -> None:
        outer, _, inner = self.x.shape
        passes = self._pass_lengths(length)
        if passes is None:
            return self._by_convolution(length, ends)
        for index, factor in enumerate(passes):
            columns = math.prod(passes[index + 1 :])
            own = (ends.closing if columns == 1 else Ends())._replace(
                conjugates_input=ends.conjugates_input and not index
            )
            self._add(steps.in_local_memory(self._context, self._group, Pass(self.x, factor, columns, own)))
        self.x = contiguous((outer, length, inner), self.x.dtype)

    def _by_convolution(self, length: int, ends: Ends) -> None:
        longer = factors.convolution_length(length)
        chirp, spectrum = factors.chirps(length, longer)
        self.pointwise(longer, Mode.WEIGHTED, length, ends.opening, chirp)
        self.transform(longer, Ends())
        self.pointwise(longer, Mode.WEIGHTED, longer, Ends(), spectrum)
        self.transform(longer, Ends(conjugates_input=True, conjugates_result=True))
        self.pointwise(length, Mode.WEIGHTED, length, ends.closing, chirp)

    def transform_pairs(self, pairs: int, form: Form, ends: Ends) -> None:
        """Between a real signal, as `pairs` complex points, and the `pairs + 1` points of its spectrum."""
        if form == Form.FROM_REAL:
            ends = ends._replace(scale=ends.scale / 2)
        if self._pass_lengths(pairs) == [pairs]:
            self._add(steps.in_local_memory(self._context, self._group, Pass(self.x, pairs, 1, ends, form)))
        elif form == Form.FROM_REAL:
            self.transform(pairs, ends.opening)
            self.pointwise(pairs + 1, Mode.UNTANGLED_FROM_REAL, pairs, ends.closing)
        else:
            self.pointwise(pairs, Mode.UNTANGLED_TO_REAL, pairs, ends.opening)
            self.transform(pairs, ends.closing)


def _as_lines(x: Operand, axis: int) -> Operand | None:
    """The (outer, points, inner) view, if there is one."""
    return x.reshaped((math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])))


class FourierPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Fourier, config: None) -> None:
        self._context, self._problem = context, problem
        x, axis, result = problem.x, problem.axis, problem.result
        dtype = np.result_type(result.dtype, complex64)
        self._form = _FORMS.get(problem.name, Form.COMPLEX)
        outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
        self._is_paired = self._form != Form.COMPLEX and problem.length % 2 == 0 and inner == 1

        # The kernels read complex points, so any other input is copied first.
        self._reads_pairs = self._is_paired and self._form == Form.FROM_REAL
        points = x.shape[axis]
        if self._reads_pairs:
            margins = tuple((0, points % 2 * (a == axis)) for a in range(x.ndim))
            self._stage = CopyPlan(context, padded(x, margins, np.finfo(dtype).dtype))
            self._must_stage = points % 2 or x.dtype != self._stage.result.dtype or not x.is_contiguous
            self._lines = contiguous((outer, (points + 1) // 2, 1), dtype)
        else:
            view = _as_lines(x, axis) if x.dtype == dtype else None
            self._stage, self._must_stage = CopyPlan(context, padded(x, dtype=dtype)), view is None
            self._lines = view or contiguous((outer, points, inner), dtype)
        self._points = contiguous((outer, problem.length // (1 + self._is_paired), inner), dtype)

        is_convolution = factors.pass_lengths(problem.length, problem.length, 0) is None
        line = factors.convolution_length(self._points.shape[1]) if is_convolution else self._points.shape[1]
        self.resident = is_convolution * 2 * line * dtype.itemsize
        self.workspace = self.resident + 2 * outer * line * inner * dtype.itemsize

    def _sequence(self, group: int) -> list[Step]:
        problem, length, form = self._problem, self._problem.length, self._form
        sequence = _Sequence(self._context, group, self._lines)
        ends = Ends(problem.name in ("ifft", "irfft"), problem.name not in ("fft", "rfft"), problem.scale)
        if self._is_paired:
            sequence.transform_pairs(length // 2, form, ends)
        elif form == Form.FROM_REAL:
            sequence.transform(length, ends.opening)
            sequence.pointwise(length // 2 + 1, Mode.COPIED, length, ends.closing)
        elif form == Form.TO_REAL:
            sequence.pointwise(length, Mode.MIRRORED, length, ends.opening)
            sequence.transform(length, ends.closing)
        else:
            sequence.transform(length, ends)
        return sequence.steps

    @functools.cached_property
    def _steps(self) -> list[Step]:
        context = self._context
        group = context.group_within(SLOTS_PER_ITEM * self._points.dtype.itemsize)
        while True:
            sequence = self._sequence(group)
            allowed = min(step.kernel.allowed_group() for step in sequence)
            if allowed >= group:
                return sequence
            group = allowed

    @functools.cached_property
    def _unstage(self) -> CopyPlan:
        """From the last step's result to the real one."""
        result = self._problem.result
        source = result if self._is_paired else result._replace(dtype=self._points.dtype)
        return CopyPlan(self._context, padded(source, dtype=result.dtype))

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        (x,), empty = inputs, self._context.empty
        if self._must_stage or (self._reads_pairs and x.offset % 2):
            x = self._stage(x)
        if self._reads_pairs:
            x = x.viewed(self._lines, x.offset // 2)
        *earlier, last = self._steps
        for step in earlier:
            step.run(y := empty(step.result), x)
            x = y
        if self._form != Form.TO_REAL:
            last.run(out, x)
        elif self._is_paired and out.offset % 2 == 0:
            last.run(out.viewed(self._points, out.offset // 2), x)
        else:
            last.run(y := empty(last.result), x)
            self._unstage.run(out, y)


def algorithms(context: Context) -> Algorithms:
    return {Fourier: [context.algorithm("stockham", FourierPlan)]}
