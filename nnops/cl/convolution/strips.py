"""Depthwise convolution for GPUs: a work-item keeps its weights in registers, and slides down a strip of outputs."""

from typing import NamedTuple

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div
from nnops._core.convolution.problem import Convolution
from nnops.cl.convolution.patches import Patches
from nnops.cl.convolution.plan import ConvolutionPlan, has_runs, merged_images
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import divisor

_GROUP, _PANEL = 64, 32  # work-items, and the channels of a panel of weights
_MAX_ROWS = 16  # longer strips gain nothing
_EXACT_SUM = 2**22  # in a float that starts at FIRST_SUM
_BITS = {2: "ushort", 4: "uint", 8: "uint2"}


class Strip(NamedTuple):
    """One work-item's outputs. The rows are an argument of the kernel."""

    rows: int
    columns: int
    channels: int

    def __str__(self) -> str:
        return f"strips of {self.rows}x{self.columns}, {self.channels} channels"


def _has_float_sums(problem: Convolution) -> bool:
    if problem.quants is not None:
        return problem.x.dtype.itemsize == 1 and problem.quants.largest_sum(problem.depth) < _EXACT_SUM
    return problem.x.dtype in (float16, float32) and problem.sum_dtype() == float32


def _duration(context: Context, problem: Convolution, strip: Strip) -> float:
    """In cycles. Long strips read fewer rows twice, and short ones share the work out more evenly."""
    taps, stride = problem.rows.kernel, problem.rows.stride
    live_rows, reads = ceil_div(taps, stride), stride * ((strip.columns - 1) * stride + taps)
    of_outputs = strip.rows * strip.columns * strip.channels * (problem.taps + 12)
    instructions = of_outputs + (strip.rows + live_rows - 1) * (reads * (4 + strip.channels) + 90) + 600
    items = Patches(problem, strip.rows, strip.columns, True).total * problem.filters // strip.channels
    unit_items = ceil_div(items, _GROUP * context.compute_units) * _GROUP
    registers = strip.channels * (problem.taps + live_rows * strip.columns + reads) + 3 * reads
    waves = ceil_div(unit_items * registers, context.unit_registers)
    turns = ceil_div(unit_items, int(context.rates.lanes))
    return (turns + 0.7) * instructions + waves * 400 * live_rows


def strips(context: Context, problem: Convolution) -> list[Strip]:
    """Those worth trying for a square window whose neighbours share inputs, the best first."""
    x = merged_images(problem)
    if problem.is_3d or problem.group_filters > 1 or not (x and x.size and has_runs(x, 2)):
        return []
    if not _has_float_sums(problem):
        return []
    # A small window waits for memory, and wants wide loads. A large one has too many weights for more channels.
    columns, channels = (2, 4) if problem.taps == 9 and x.dtype.itemsize < 4 and has_runs(x, 4) else (4, 2)
    height = ceil_div(problem.rows.out, problem.rows.dilation)
    lengths = {ceil_div(height, ceil_div(height, rows)) for rows in range(1, _MAX_ROWS + 1)}
    found = [Strip(rows, columns, channels) for rows in sorted(lengths)]
    return sorted(found, key=lambda strip: _duration(context, problem, strip))[:2]


class StripPlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, strip: Strip) -> None:
        super().__init__(context, problem, problem.depthwise_blocks(_PANEL, float32))
        patches, runs = Patches(problem, strip.rows, strip.columns, True), problem.filters // strip.channels
        self.loads_runs(strip.channels)
        self.stores_runs(problem.filters, [strip.channels])
        macros = {
            **patches.window_macros(),
            "PATCH_ROWS": "p.strip_rows",
            "CHANNELS": strip.channels,
            "PANEL_RUNS": _PANEL // strip.channels,
            "AHEAD": 2 if problem.taps == 9 else 1,
            "bits_t": _BITS[strip.channels * problem.x.dtype.itemsize],
        }
        items = patches.total * runs
        sizes = {**patches.sizes(), "items": items, "runs": divisor(runs), "strip_rows": strip.rows}
        group = min(_GROUP, context.group_size)
        self.launch = self.kernel("depthwise_strips", macros, sizes, items, group, headers=["patch"])
