"""The plans of resampling and picking."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from nnops._base.dtypes import float32, float64
from nnops._base.interrupts import SHORT_PASS, if_long
from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.resample.picking import Pick
from nnops._core.resample.problem import UNIT, Resample, Shares
from nnops.cpu.runtime.pool import Kernel

_TASK_COST = 2**14
_ROW_COST = 20
_LONG_SUM = 256  # beyond this, adding one float32 at a time loses too much
_MIN_CHANNELS, _MIN_TAPS = 4, 16  # to be worth a vector
_WIDE = 64  # channels, that are worth a pass of their own
_ENOUGH_TASKS = 8
_DIRECT_ROWS = 4
_JOINED_PLANES = 32
_SLACK = 64  # elements: the widest vector


def _bands(rows: int, row_cost: int) -> tuple[dict[str, int], int, int]:
    """The sizes, tasks and cost of a kernel that takes a band of output rows at a time."""
    band = ceil_div(_TASK_COST, row_cost + _ROW_COST)
    return dict(output_rows=rows, band=band), ceil_div(rows, band), rows * (row_cost + _ROW_COST)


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
        if channels >= _MIN_CHANNELS:
            lanes_hold = "channels"
        elif channels == columns.step == 1 and columns.longest >= _MIN_TAPS:
            lanes_hold, run = "taps", run // _MIN_TAPS
        dtype = formula.term.dtype
        if (
            formula.op == "add"
            and dtype == float32
            and max(height // 4, run * min(height, _DIRECT_ROWS)) > _LONG_SUM
        ):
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
        if columns is UNIT and channels >= _WIDE and tasks < _ENOUGH_TASKS:
            strip = round_up(ceil_div(channels * tasks, _ENOUGH_TASKS), _WIDE)
        sizes |= dict(strip=strip, strips=ceil_div(channels, strip))
        overlaps = columns.out * columns.longest > columns.size  # if not, combining rows first saves nothing
        sizes["direct_rows"] = _DIRECT_ROWS if lanes_hold == "channels" and not overlaps else 1
        sizes["is_even"] = columns.is_even
        entries = depth.out + rows.out + columns.out * self._repeats + _SLACK
        sizes |= problem.sizes() | dict(channels=channels, entries=entries, longest=columns.longest)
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


class PickPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Pick, config: None) -> None:
        self._problem, itemsize = problem, problem.result.dtype.itemsize
        row = problem.axes[2].out * problem.channels
        sizes, tasks, cost = _bands(problem.result.size // row, row // 2)
        sizes |= problem.sizes() | dict(channels=problem.channels)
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
    Resample: [Algorithm("separable", ResamplePlan)],
    Pick: [Algorithm("pick", PickPlan)],
}
