"""The plan of a direct correlation. Sizes are arguments, so a dtype needs one kernel for lines and one for images."""

from functools import partial

from nnops._base.operand import ceil_div
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.signal.correlation import Correlation
from nnops.cl.codegen import language
from nnops.cl.codegen.walk import WARP
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor

_RUN = 7


def _kernel(context: Context, problem: Correlation, group: int) -> Kernel:
    dtype, (volumes, depth, height, width) = problem.result.dtype, problem.result.shape
    planes, rows, columns = problem.taps.shape
    if rows == 1 and (height == 1 or width >= 2 * group * _RUN):
        across, tap_rows, tap_columns = group, 1, 18 * _RUN
    else:
        across, tap_columns = min(WARP, group), 5 * _RUN
        room = min(context.local_bytes, 2**15) // ((across * _RUN + 2 * tap_columns) * dtype.itemsize)
        tap_rows = max(1, min(11, room - group // across))
    tiles = ceil_div(height, group // across), ceil_div(width, across * _RUN)
    pieces = ceil_div(rows, tap_rows), ceil_div(columns, tap_columns)
    return Kernel(
        context,
        "correlate",
        macros={
            "value_t": language.value_type(dtype),
            **dict(ACROSS=across, RUN=_RUN, TAP_ROWS=tap_rows, TAP_COLUMNS=tap_columns),
        },
        buffers=["y", "x", "w"],
        sizes={
            **dict(zip(("depth", "height", "width"), problem.volume, strict=True)),
            **dict(zip(("front", "top", "left"), problem.before, strict=True)),
            **dict(zip(("w_plane", "w_row", "w_column"), problem.taps.strides, strict=True)),
            **dict(
                out_depth=divisor(depth),
                out_height=height,
                out_width=width,
                tap_rows=rows,
                tap_columns=columns,
            ),
            **dict(tiles_down=divisor(tiles[0]), tiles_across=divisor(tiles[1])),
            **dict(pieces_down=divisor(pieces[0]), pieces_across=divisor(pieces[1])),
            "pieces": planes * pieces[0] * pieces[1],
        },
        items=volumes * depth * tiles[0] * tiles[1] * group,
        group=group,
        regrouped=partial(_kernel, context, problem),
    )


class CorrelationPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Correlation, config: None) -> None:
        self._kernel = _kernel(
            context, problem, context.group_within(2 * _RUN * problem.result.dtype.itemsize)
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, *inputs)


def algorithms(context: Context) -> Algorithms:
    return {Correlation: [context.algorithm("direct", CorrelationPlan)]}
