"""Depthwise and first layers: a work-item keeps its weights in registers, and slides down a strip of outputs."""

import math
from functools import partial
from typing import NamedTuple

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div
from nnops._core.convolution.problem import Convolution
from nnops.cl.convolution.patches import Patches, has_square_window
from nnops.cl.convolution.plan import ConvolutionPlan, has_runs, merged_images
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import divisor

_GROUP, _PANEL = 64, 32  # work-items, and the filters of a panel of weights
_MAX_ROWS = 16  # longer strips gain nothing
_EXACT_SUM = 2**22  # in a float that starts at FIRST_SUM
_BITS = {2: "ushort", 4: "uint", 8: "uint2"}


class Strip(NamedTuple):
    """One work-item's outputs. The rows are an argument of the kernel."""

    rows: int
    columns: int
    filters: int

    def __str__(self) -> str:
        return f"strips of {self.rows}x{self.columns}, {self.filters} filters"


def are_preferred(context: Context) -> bool:
    """Only NVIDIA's work-items are known to have the registers. Elsewhere they are left to tuning."""
    return context.capability > (0, 0)


def _has_float_sums(problem: Convolution) -> bool:
    if problem.quants is not None:
        return problem.x.dtype.itemsize == 1 and problem.quants.largest_sum(problem.depth) < _EXACT_SUM
    return problem.x.dtype in (float16, float32) and problem.sum_dtype() == float32


def _cross_section(problem: Convolution) -> tuple[int, int] | None:
    """A strip's columns and filters, if the kernel takes the layer."""
    x = merged_images(problem)
    if problem.is_3d or not (x and x.size and has_square_window(problem) and _has_float_sums(problem)):
        return None
    if problem.group_channels > 1:
        is_first_layer = (problem.groups, problem.group_channels, problem.taps) == (1, 3, 9)
        return (2, 4) if is_first_layer and problem.filters % 4 == 0 and problem.quants is None else None
    if problem.group_filters > 1 or not has_runs(x, 2):
        return None
    # A small window waits for memory, and wants wide loads. A large one has too many weights for more filters.
    if problem.taps == 9 and x.dtype.itemsize < 4 and has_runs(x, 4):
        return 2, 4
    return 2 if (problem.rows.kernel, problem.rows.stride) == (7, 2) else 4, 2


def duration(context: Context, problem: Convolution, strip: Strip) -> float:
    """In cycles, if memory keeps up. Long strips read fewer rows twice, and short ones share the work out evenly."""
    taps, stride, colours = problem.rows.kernel, problem.rows.stride, problem.group_channels
    live_rows, reads = ceil_div(taps, stride), colours * stride * ((strip.columns - 1) * stride + taps)
    inputs = reads * (strip.filters if colours == 1 else 1)
    of_outputs = strip.rows * strip.columns * strip.filters * (problem.depth + 12)
    instructions = of_outputs + (strip.rows + live_rows - 1) * (4 * reads + inputs + 50) + 400
    items = Patches(problem, strip.rows, strip.columns, True).total * problem.filters // strip.filters
    unit_items = ceil_div(items, _GROUP * context.compute_units) * _GROUP
    registers = strip.filters * (problem.depth + live_rows * strip.columns) + inputs + 3 * reads
    waves = ceil_div(unit_items * registers, context.unit_registers)
    turns = unit_items / context.rates.lanes
    turns = math.ceil(turns) if waves == 1 else turns  # later work-groups go wherever there is room
    return (turns + 0.7) * instructions + waves * 900 * live_rows


def strips(context: Context, problem: Convolution) -> list[Strip]:
    """Those worth trying, the best first."""
    if (section := _cross_section(problem)) is None:
        return []
    height = ceil_div(problem.rows.out, problem.rows.dilation)
    lengths = {ceil_div(height, ceil_div(height, rows)) for rows in range(1, _MAX_ROWS + 1)}
    found = [Strip(rows, *section) for rows in sorted(lengths)]
    return sorted(found, key=partial(duration, context, problem))[:2]


class StripPlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, strip: Strip) -> None:
        is_depthwise = problem.group_channels == 1
        packing = (problem.depthwise_blocks if is_depthwise else problem.panels)(_PANEL, float32)
        super().__init__(context, problem, packing)
        patches, runs = Patches(problem, strip.rows, strip.columns, True), problem.filters // strip.filters
        loaded = strip.filters if is_depthwise else 1
        self.loads_runs(loaded)
        self.stores_runs(problem.filters, [strip.filters])
        macros = {
            **patches.window_macros(),
            "PATCH_ROWS": "p.strip_rows",
            "FILTERS": strip.filters,
            "COLOURS": problem.group_channels,
            "PANEL_RUNS": _PANEL // strip.filters,
            "AHEAD": 2 if (problem.depth, problem.rows.stride) == (9, 1) else 1,
            "bits_t": _BITS[loaded * problem.x.dtype.itemsize],
        }
        items = patches.total * runs
        sizes = {**patches.sizes(), "items": items, "runs": divisor(runs), "strip_rows": strip.rows}
        group = min(_GROUP, context.group_size)
        self.launch = self.kernel("strips", macros, sizes, items, group, headers=["patch"])
