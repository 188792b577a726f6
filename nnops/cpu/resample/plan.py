"""The plans of resampling and picking."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnops._base.dtypes import float32, float64
from nnops._base.interrupts import SHORT_PASS, if_long
from nnops._base.operand import ceil_div, contiguous, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.resample.picking import Pick
from nnops._core.resample.problem import UNIT, Resample, Shares
from nnops.cpu.runtime.memory import aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band, threads_for

_TASK_COST = 2**14
_ROW_COST = 20
_LONG_SUM = 256  # beyond this, adding one float32 at a time loses too much
_MIN_CHANNELS, _MIN_TAPS = 4, 16  # to be worth a vector
_WIDE = 64  # channels, that are worth a pass of their own
_LARGE_IMAGE = 2**16  # elements, that are worth sharing out by rows
_DIRECT_ROWS = 4
_JOINED_PLANES = 32
_SLACK = 64  # elements: the widest vector


def _bands(rows: int, row_cost: int) -> tuple[dict[str, int], int, int]:
    """The sizes, tasks and cost of a kernel that takes a band of output rows at a time."""
    cost = rows * (row_cost + _ROW_COST)
    band = even_band(rows, ceil_div(_TASK_COST, row_cost + _ROW_COST), cost)
    return dict(output_rows=rows, band=band), ceil_div(rows, band), cost


def _pixel_sizes(problem: Resample | Pick) -> dict[str, int]:
    channels = problem.channels
    return dict(channels=channels, x_pixel=channels + problem.x_gap, y_pixel=channels + problem.y_gap)


def _with_longer_rows(problem: Resample) -> Resample:
    """Global pooling of small planes: join several into one row, with a window for each, to spread a row's overhead."""
    *outer, columns = problem.spans
    if problem.channels > 1 or outer != [UNIT, UNIT] or columns != Shares(columns.size, 1):
        return problem
    joined = math.gcd(problem.images, _JOINED_PLANES) if _MIN_TAPS <= columns.size <= _LONG_SUM else 1
    spans = UNIT, UNIT, Shares(columns.size * joined, joined)
    return replace(problem, images=problem.images // joined, spans=spans)


class ResamplePlan(Plan):
    is_recordable = True

    def __init__(self, problem: Resample, config: None) -> None:
        channels, formula = problem.channels, problem.formula
        if channels == 1 or channels >= _WIDE:
            problem = problem.flattened()
        if channels >= _WIDE and problem.spans[:2] == (UNIT, UNIT):  # threads share out rows, not columns
            problem = replace(problem, spans=(UNIT, problem.spans[2], UNIT))
        problem = _with_longer_rows(problem)
        depth, rows, columns = problem.spans
        lanes_hold, height, run = "outputs", depth.longest * rows.longest, columns.longest
        if channels >= _MIN_CHANNELS or problem.x_gap or problem.y_gap:
            lanes_hold = "channels"
        elif channels == columns.step == 1 and columns.longest >= _MIN_TAPS:
            lanes_hold, run = "taps", run // _MIN_TAPS
        dtype = formula.term.dtype
        longest_sum = max(height // 4, run * min(height, _DIRECT_ROWS))
        if formula.op == "add" and dtype == float32 and longest_sum > _LONG_SUM:
            dtype = float64

        self._problem, self._repeats = problem, channels if lanes_hold == "outputs" else 1
        constants = dict(
            x_dtype=problem.x_dtype,
            term=formula.term,
            op=formula.op,
            identity=formula.identity,
            finish=formula.finish,
            dtype=dtype,
            is_weighted=bool(formula.weight_sum),
            lanes_hold=lanes_hold,
        )
        across = columns.out * columns.longest * (1 if lanes_hold == "outputs" else 1 / 4)
        row_cost = math.ceil(channels * (columns.size * height / 4 + across))
        sizes, tasks, cost = _bands(problem.images * depth.out * rows.out, row_cost)
        strip = channels
        if columns is UNIT and channels >= _WIDE and tasks < threads_for(cost):
            strip = round_up(ceil_div(channels * tasks, threads_for(cost)), _WIDE)
        sizes |= dict(strip=strip, strips=ceil_div(channels, strip))
        overlaps = columns.out * columns.longest > columns.size  # if not, combining rows first saves nothing
        sizes["direct_rows"] = _DIRECT_ROWS if lanes_hold == "channels" and not overlaps else 1
        sizes["is_even"] = columns.is_even
        entries = depth.out + rows.out + columns.out * self._repeats + _SLACK
        sizes |= problem.sizes() | _pixel_sizes(problem) | dict(entries=entries, longest=columns.longest)
        line = (columns.size + columns.longest * columns.step * (lanes_hold == "outputs")) * channels + _SLACK
        sizes["last_start"] = problem.images * depth.size * rows.size * columns.size * channels - line
        self._kernel = Kernel(
            "resampling.resample", constants, sizes, tasks * sizes["strips"], cost, line * dtype.itemsize
        )
        self.resident = problem.table_bytes * self._repeats
        self.workspace = self.resident + self._kernel.workspace

    @cached_property
    def _tables(self) -> list[HostArray]:
        return if_long(self.resident > SHORT_PASS, self._make_tables)()

    def _make_tables(self) -> list[HostArray]:
        """The columns' entries are repeated for each channel if lanes hold outputs, and a vector's slack follows."""
        start, repeats = sum(span.out for span in self._problem.spans[:2]), self._repeats
        table, weights = (
            np.hstack([part[:, :start], part[:, start:].repeat(repeats, 1), part[:, :1].repeat(_SLACK, 1)])
            for part in self._problem.tables()
        )
        firsts = table[0, start:-_SLACK].reshape(-1, repeats)
        firsts[...] = firsts * repeats + np.arange(repeats)
        return [table, weights, np.array(self._problem.formula.parameters, float32)]

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], *self._tables)


def _axis_by_axis(problem: Resample) -> tuple[Resample, Resample] | None:
    """Along the columns, and then along the rows, where that is faster. Both passes keep the formula.

    That needs a formula that can be applied twice: a maximum of maxima, a mean of means, or interpolation.
    """
    (depth, rows, columns), channels, formula = problem.spans, problem.channels, problem.formula
    if not problem.x_dtype == problem.result.dtype == formula.term.dtype or formula.term.op != "input":
        return None
    images, dtype = problem.images * depth.size * rows.size, problem.x_dtype
    between = contiguous((images, columns.out, channels), dtype)
    first = replace(problem, result=between, images=images, spans=(UNIT, UNIT, columns), y_gap=0)
    # Planes that grow: the rows' pass, which has most of the outputs, then works on whole vectors.
    if channels < _MIN_CHANNELS and rows.out >= 2 * rows.size and not problem.y_gap:
        return first, replace(problem, spans=(depth, rows, UNIT), channels=columns.out * channels, x_gap=0)
    # Global pooling: each thread then reads whole rows, which most likely it wrote itself.
    is_global = all(span == Shares(span.size, 1) for span in problem.spans) and depth.size * rows.size > 1
    if (
        is_global
        and columns.size >= _MIN_TAPS
        and channels >= _MIN_CHANNELS
        and images * columns.size * channels >= _LARGE_IMAGE * problem.images
    ):
        return first, replace(problem, spans=(depth, rows, UNIT), x_gap=0)
    return None


class _TwoPasses(Plan):
    is_recordable = True

    def __init__(self, first: Resample, second: Resample) -> None:
        self._between, self._passes = first.result, [ResamplePlan(part, None) for part in (first, second)]
        self.resident = sum(plan.resident for plan in self._passes)
        self.workspace = first.result.nbytes + sum(plan.workspace for plan in self._passes)

    def kernels(self) -> list[Kernel]:
        return [kernel for plan in self._passes for kernel in plan.kernels()]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        between = aligned_empty(self._between.size, self._between.dtype)
        self._passes[0].run(between, inputs[0])
        self._passes[1].run(out, between)


def _resample_plan(problem: Resample, config: None) -> Plan:
    passes = _axis_by_axis(problem) if problem.spans[2].longest > 1 else None
    return ResamplePlan(problem, None) if passes is None else _TwoPasses(*passes)


class PickPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Pick, config: None) -> None:
        self._problem, itemsize = problem, problem.result.dtype.itemsize
        row = problem.axes[2].out * problem.channels
        sizes, tasks, cost = _bands(problem.result.size // row, row // 2)
        sizes |= problem.sizes() | _pixel_sizes(problem)
        self._kernel = Kernel("resampling.pick", dict(dtype=np.dtype(f"V{itemsize}")), sizes, tasks, cost)
        self.resident = self.workspace = problem.table_bytes

    @cached_property
    def _table(self) -> HostArray:
        return if_long(self.resident > SHORT_PASS, self._problem.table)()

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], self._table)


ALGORITHMS: Algorithms = {
    Resample: [Algorithm("separable", _resample_plan)],
    Pick: [Algorithm("pick", PickPlan)],
}
