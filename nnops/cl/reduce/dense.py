"""Large reductions of dense floats, whose loads each move several neighbours."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div
from nnops._core.reduce.problem import Reduce
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import SECTOR_LANES, capacity, power_of_two, reduction_sizes
from nnops.cl.codegen.runs import ByAlignment, run_width
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor

_WORTH_A_KERNEL = 2**18  # terms
_LOADS = 4  # in flight in each work-item, so that a quarter of the device's capacity keeps memory busy
_COLUMNS = 4  # of a load. Eight halves would take longer to finish than they save.
_MAX_TURNS = 128  # keeps each running sum short, and so accurate
_MIN_TURNS_TO_SPLIT = 16  # fewer take less time than a second launch


class Dense(NamedTuple):
    """The operand as (images, length, columns), counted in loads of `width` neighbours, and how the work is shared."""

    images: int
    length: int
    columns: int
    width: int
    along_rows: bool
    lanes: int
    splits: int


def _sharing(context: Context, images: int, length: int, columns: int, along_rows: bool) -> tuple[int, int]:
    """The lanes and the splits: enough to keep memory busy, and to read whole sectors of it."""
    turns = ceil_div(length, _LOADS)
    wanted = min(max(capacity(context) // _LOADS // (images * columns), 1), turns)
    if along_rows:
        wanted = max(wanted, min(length // _LOADS**2, context.simd_width), min(turns, SECTOR_LANES))
    widest = context.group_size // (1 if along_rows else min(power_of_two(columns), SECTOR_LANES))
    lanes = min(power_of_two(ceil_div(2 * wanted, 3)), max(widest, 1))  # the nearest power of two
    turns = ceil_div(turns, lanes)
    splits = wanted // lanes if turns >= _MIN_TURNS_TO_SPLIT else 1
    return lanes, max(splits, ceil_div(turns, _MAX_TURNS))


def as_dense(context: Context, problem: Reduce) -> Dense | None:
    """None if the reduction is not for this kernel."""
    x, halves_or_floats = problem.x, (float16, float32)
    if problem.term is not None or x.size < _WORTH_A_KERNEL:
        return None
    if x.dtype not in halves_or_floats or problem.result.dtype not in halves_or_floats:
        return None
    walk, rank = problem.walk()
    length, columns = walk.shape[-1], walk.streams[1].steps[-1]
    if columns < 1 or x.size % (length * columns) or len(walk.shape) > rank + 1:
        return None
    images = x.size // (length * columns)
    kept = [axis for axis in zip(walk.shape[:rank], walk.streams[1].steps, strict=False) if axis[0] > 1]
    if kept != [axis for axis in [(images, length * columns), (columns, 1)] if axis[0] > 1]:
        return None
    along_rows = columns == 1
    width = run_width(length, x.dtype) if along_rows else 1 if columns % _COLUMNS else _COLUMNS
    if width == 1:
        return None
    length, columns = (length // width, 1) if along_rows else (length, columns // width)
    return Dense(
        images, length, columns, width, along_rows, *_sharing(context, images, length, columns, along_rows)
    )


def _kernel(
    context: Context, dense: Dense, macros: Mapping[str, object], terms: int, is_aligned: bool, group: int
) -> Kernel:
    lanes, units = min(dense.lanes, group), dense.images * dense.columns
    groups = ceil_div(units, group // lanes)
    return Kernel(
        context,
        "reduce_dense",
        headers=([], ["reduction_groups", "runs"]),
        macros={
            **macros,
            **dict(WIDTH=dense.width, ALIGNED=is_aligned, LOADS=_LOADS, ALONG_ROWS=dense.along_rows),
        },
        buffers=["x", "y"],
        sizes={
            **reduction_sizes(group, lanes, lanes if dense.along_rows else 1),
            **dict(groups=divisor(groups), columns=divisor(dense.columns), units=units),
            **dict(length=dense.length, splits=dense.splits, terms=terms),
        },
        items=dense.splits * groups * group,
        group=group,
        regrouped=partial(_kernel, context, dense, macros, terms, is_aligned),
    )


def dense_kernel(
    context: Context, problem: Reduce, dense: Dense, totals: Mapping[str, object]
) -> ByAlignment:
    """It takes x, and then the result. `totals` has the macros that it shares with `reduce.cl`."""
    macros = {**totals, "x_t": language.stored_type(problem.x.dtype)}
    kernel = partial(_kernel, context, dense, macros, problem.terms, group=context.group_size)
    return ByAlignment(dense.width, kernel, count=1 if dense.along_rows else 2)
