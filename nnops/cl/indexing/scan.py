"""Running totals, and the integers from zero up."""

import functools
import math
import struct

from nnops._base.operand import Operand, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.expression import apply, placeholder
from nnops._core.indexing.problem import Count, Scan
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor
from nnops.cl.indexing.staging import densifier

_RUN = 16  # consecutive elements of a row that a work-item takes
_COLUMN_CHUNK = 64
_LONGEST_RUN = 512  # of totals that are added one after another, which bounds the rounding error
# So many keep a GPU's memory busy. The number is the same on every device, as it decides the order of sums.
_ENOUGH_ITEMS = 2**16
_TOTALS, _FINAL = struct.pack("I", 0), struct.pack("I", 1)


class CountPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Count, config: None) -> None:
        size, macros = problem.result.size, {"y_t": language.stored_type(problem.result.dtype)}
        self._kernel = Kernel(
            context, "count", macros=macros, buffers=["y"], sizes={"size": size}, items=size
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out)


class ScanPlan(Plan):
    """If there are too few lines to fill a device, each is cut into chunks, whose totals are scanned in between."""

    is_recordable = True

    def __init__(self, context: Context, problem: Scan, config: None = None) -> None:
        self._context, self._problem, self._dense = context, problem, densifier(context, problem.x)
        shape, axis = problem.result.shape, problem.axis
        self._outer = math.prod(shape[:axis])
        self._length = shape[axis]
        self._inner = math.prod(shape[axis + 1 :])
        staged = 0 if problem.x.is_contiguous else problem.x.nbytes
        self.workspace = problem.result.nbytes // _COLUMN_CHUNK + staged

    def _kernel(self, name: str, sizes: Sizes, items: int, group: int = 0, **macros: object) -> Kernel:
        source, dtype = self._problem.x.dtype, self._problem.result.dtype
        combine = apply(self._problem.op, placeholder(0, dtype), placeholder(1, dtype))
        macros |= {
            "x_t": language.stored_type(source),
            "total_t": language.value_type(dtype),
            "LOAD(index)": language.cast(language.load(source, "x", "index"), source, dtype),
            "COMBINE": language.function("combine", combine, [dtype] * 2),
        }
        return Kernel(
            self._context,
            name,
            macros=macros,
            buffers=["y", "x", "totals"],
            sizes=sizes,
            items=items,
            group=group,
        )

    def _by_columns(self) -> tuple[Kernel, int]:
        columns = self._outer * self._inner
        chunk = _COLUMN_CHUNK if columns < _ENOUGH_ITEMS else _LONGEST_RUN
        chunks = ceil_div(self._length, chunk)
        sizes: Sizes = dict(
            items=columns * chunks,
            length=self._length,
            inner=divisor(self._inner),
            chunk=chunk,
            chunks=divisor(chunks),
        )
        return self._kernel("scan_columns", sizes, columns * chunks), chunks

    def _by_rows(self, group: int) -> tuple[Kernel, int]:
        rows, length = self._outer, self._length
        lanes = min(ceil_div(length, _RUN), group)
        chunk = _RUN * group * (1 if rows * lanes < _ENOUGH_ITEMS else _LONGEST_RUN)
        chunks, tile_rows = ceil_div(length, chunk), group // lanes
        sizes: Sizes = dict(
            rows=rows,
            length=length,
            tile_rows=tile_rows,
            lanes=divisor(lanes),
            chunk=chunk,
            chunks=divisor(chunks),
        )
        kernel = self._kernel("scan_rows", sizes, ceil_div(rows, tile_rows) * chunks * group, group, RUN=_RUN)
        return (kernel, chunks) if kernel.allowed_group() == group else self._by_rows(kernel.allowed_group())

    @functools.cached_property
    def _launches(self) -> tuple[Kernel, Operand, "ScanPlan | None"]:
        """The kernel, the layout of the chunks' totals, and their scan."""
        context, dtype = self._context, self._problem.result.dtype
        if self._inner > 1:
            kernel, chunks = self._by_columns()
        else:
            kernel, chunks = self._by_rows(context.group_within((_RUN + 3) * dtype.itemsize))
        totals = contiguous((self._outer, chunks, self._inner), dtype)
        carries = ScanPlan(context, Scan(totals, self._problem.op, totals, 1)) if chunks > 1 else None
        return kernel, totals, carries

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        """`out` may be the input itself."""
        (kernel, layout, carries), x, totals = self._launches, self._dense(inputs[0]), out
        if carries is not None:
            kernel(out, x, totals := self._context.empty(layout), scalars=[_TOTALS])
            carries.run(totals, totals)
        kernel(out, x, totals, scalars=[_FINAL])


def algorithms(context: Context) -> Algorithms:
    return {Count: [context.algorithm("count", CountPlan)], Scan: [context.algorithm("scan", ScanPlan)]}
