"""The plan of `Components`."""

import struct
from functools import cached_property

import numpy as np

from nnops._base.dtypes import int32
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.indexing.problem import Scan
from nnops._core.regions.problem import Components
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.indexing.scan import ScanPlan

_PACK, _JOIN_RUNS, _FLATTEN, _WRITE = ([struct.pack("i", phase)] for phase in range(4))


class ComponentsPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Components, config: None) -> None:
        self._context, self._problem, rows, width = context, problem, problem.rows, problem.shape[-1]
        words = ceil_div(width, 32)
        lengths = rows * (words + 1) + 1, rows * width + 1, rows * words, rows * words
        layouts = [contiguous((length,), int32) for length in lengths]
        self._allocators = list(map(context.allocator, layouts))
        self.workspace = sum(x.nbytes for x in layouts)
        self._scan = ScanPlan(context, Scan(layouts[-1], "add", layouts[-1], 0))
        self._by_words, self._by_elements = (
            Kernel(
                context,
                "components",
                macros={"y_t": language.stored_type(problem.result.dtype), "HAS_SEEDS": problem.has_seeds},
                buffers=["y", "x", "seeds", "bits", "parents", "roots", "counts", "links"],
                sizes=dict(
                    rows=rows,
                    width=divisor(width),
                    words=divisor(words),
                    joins=-problem.joins_columns,
                    axes=len(problem.shape) - 1,
                    links=len(problem.links()),
                ),
                items=rows * per_row,
            )
            for per_row in (words, width)
        )

    @cached_property
    def _links(self) -> Strided:
        return self._context.upload(np.append(self._problem.shape[:-1], self._problem.links()).astype(int32))

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        *memory, counts = (allocate() for allocate in self._allocators)
        buffers = out, inputs[0], inputs[-1], *memory, counts, self._links
        for phase in (_PACK, _JOIN_RUNS, _FLATTEN):
            self._by_words(*buffers, scalars=phase)
        if not self._problem.has_seeds:
            self._scan.run(counts, counts)
        self._by_elements(*buffers, scalars=_WRITE)


def algorithms(context: Context) -> Algorithms:
    return {Components: [context.algorithm("union-find", ComponentsPlan)]}
