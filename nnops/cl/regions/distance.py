"""The plan of `NearestZero`: for each axis, launches that search ever more finely."""

import numpy as np

from nnops._base.dtypes import int32
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.regions.problem import NearestZero
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor

_RADIX = 8
_MOST_FIRST_ANCHORS = 32  # in a line: each of them may have to search all of it


class NearestZeroPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: NearestZero, config: None) -> None:
        self._context, self._problem, shape = context, problem, problem.result.shape
        self._squares = contiguous(shape, problem.dtype)
        self._launches = [self._along(axis) for axis in range(len(shape))]
        self.workspace = 2 * (self._squares.nbytes + problem.result.nbytes * problem.gives_indices)

    def _along(self, axis: int) -> list[tuple[Kernel, int]]:
        """Each kernel, with the number of choices that it stores."""
        problem, (outer, length, inner) = self._problem, self._problem.lines(axis)
        every, anchors, launches = 1, 0, []
        while length > every * _MOST_FIRST_ANCHORS:
            every *= _RADIX
        while every:
            count = ceil_div(length, every)
            sizes = dict(outer=outer, length=length, every=every, anchors=anchors, is_first=axis == 0)
            kernel = Kernel(
                self._context,
                "nearest_zero",
                macros={
                    "real_t": language.value_type(problem.dtype),
                    "GIVES_INDICES": problem.gives_indices,
                    "RADIX": _RADIX,
                },
                buffers=["y", "y_indices", "x", "squares", "indices", "choices", "anchors"],
                sizes={
                    **sizes,
                    "is_last": axis == problem.result.ndim - 1,
                    "inner": divisor(inner),
                    "count": divisor(count),
                },
                items=outer * count * inner,
            )
            launches.append((kernel, outer * count * inner * (every > 1)))
            every, anchors = every // _RADIX, count
        return launches

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        problem, empty, (x,) = self._problem, self._context.empty, inputs
        squares = indices = anchors = x  # the first launch reads none of them
        for launches, spacing in zip(self._launches, problem.spacing, strict=True):
            is_last = launches is self._launches[-1]
            y = out if is_last and not problem.gives_indices else empty(self._squares)
            y_indices = empty(problem.result) if problem.gives_indices and not is_last else out
            scalars = [np.array(value, problem.dtype).tobytes() for value in (spacing, spacing**-2)]
            for kernel, count in launches:
                choices = empty(contiguous((count,), int32))
                kernel(y, y_indices, x, squares, indices, choices, anchors, scalars=scalars)
                anchors = choices
            squares, indices = y, y_indices


def algorithms(context: Context) -> Algorithms:
    return {NearestZero: [context.algorithm("monotone search", NearestZeroPlan)]}
