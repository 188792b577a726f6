"""Running totals, and the plainest of them: counting."""

import math
import struct

from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.copy.problem import padded
from nnops._core.expression import apply, placeholder
from nnops._core.indexing.problem import Count, Scan
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.map.plan import CopyPlan

_CHUNK = 32
_TOTALS, _FINAL = struct.pack("I", 0), struct.pack("I", 1)


class CountPlan(Plan):
    def __init__(self, context: Context, problem: Count, config: None) -> None:
        size, macros = problem.result.size, {"y_t": language.stored_type(problem.result.dtype)}
        self._kernel = Kernel(
            context, "count", macros=macros, buffers=["y"], sizes={"size": size}, items=size
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out)


class ScanPlan(Plan):
    def __init__(self, context: Context, problem: Scan, config: None = None) -> None:
        shape, dtype = problem.result.shape, problem.result.dtype
        length = shape[problem.axis]
        outer, inner = math.prod(shape[: problem.axis]), math.prod(shape[problem.axis + 1 :])
        chunks = ceil_div(length, _CHUNK)
        self._context, self._totals = context, contiguous((outer, chunks, inner), dtype)
        self._stage = CopyPlan(context, padded(problem.x, dtype=dtype))
        self._carries = (
            ScanPlan(context, Scan(self._totals, problem.op, self._totals, 1)) if chunks > 1 else None
        )
        self.workspace = problem.result.nbytes + self._totals.nbytes
        combine = apply(problem.op, placeholder(0, dtype), placeholder(1, dtype))
        self._kernel = Kernel(
            context,
            "scan",
            macros={
                "total_t": language.value_type(dtype),
                "COMBINE": language.function("combine", combine, [dtype] * 2),
            },
            buffers=["y", "x", "totals"],
            sizes=dict(
                items=self._totals.size,
                length=length,
                inner=divisor(inner),
                chunk=_CHUNK,
                chunks=divisor(chunks),
            ),
            items=self._totals.size,
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        x, totals = self._stage(inputs[0]), self._context.empty(self._totals)
        if self._carries is not None:
            self._kernel(out, x, totals, scalars=[_TOTALS])
            self._carries.run(totals, totals)
        self._kernel(out, x, totals, scalars=[_FINAL])


def algorithms(context: Context) -> Algorithms:
    return {Count: [context.algorithm("count", CountPlan)], Scan: [context.algorithm("scan", ScanPlan)]}
