"""Work-groups that share out the keys. Each leaves a summary for its span of them, and a second launch merges those."""

import math

import numpy as np

from nnops._base.operand import MAX_ELEMENTS, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.attention.problem import Attention
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, Kernel, divisor
from nnops.cl.matmul.stacks import stack_field, stack_macros

OPERANDS = 5  # y, q, k, v and the mask
MAX_SPAN = 2**14  # keys, from where one running sum would lose accuracy


def softmax_macros(problem: Attention) -> dict[str, object]:
    """For `stacks.cl` and `running_softmax.cl`."""
    value = language.value_type(problem.working)
    lowest = language.literal(np.finfo(problem.working).min, problem.working)
    return stack_macros(problem.stack(), OPERANDS) | dict(value_t=value, value4=f"{value}4", LOWEST=lowest)


def _merging_kernel(context: Context, problem: Attention, spans: int) -> Kernel:
    (queries, columns), (y_row, y_column) = problem.y.shape[-2:], problem.y.strides[-2:]
    dtype = problem.result.dtype
    return Kernel(
        context,
        "merge_spans",
        headers=(["stacks", "running_softmax"], []),
        macros={
            **softmax_macros(problem),
            "item_t": language.stored_type(dtype),
            "STORE(index, value)": language.store(dtype, "y", "index", "value"),
        },
        buffers=["y", "summaries"],
        sizes={
            **dict(size=problem.y.size, queries=divisor(queries), columns=divisor(columns), spans=spans),
            **dict(y_row=y_row, y_column=y_column, stack=stack_field(problem.stack(), OPERANDS)),
        },
        items=problem.y.size,
    )


class Spans:
    """Of `length` keys each, or a multiple if so many summaries would be too large an array.

    A summary is a query's sums, and then its peak and its total.
    """

    def __init__(self, context: Context, problem: Attention, length: int) -> None:
        *rows, columns = problem.y.shape
        most = max(MAX_ELEMENTS // (math.prod(rows) * (columns + 2)), 1)
        length *= max(ceil_div(problem.keys, length * most), 1)
        self.count = max(ceil_div(problem.keys, length), 1)
        self.sizes: dict[str, int | Field] = dict(span=length, spans=divisor(self.count))
        self._context, self._numbers = context, (problem.numbers().tobytes(),)
        self._summaries = contiguous((*rows, self.count, columns + 2), problem.working)
        self._merge = _merging_kernel(context, problem, self.count) if self.count > 1 else None
        self.workspace = self._summaries.nbytes if self._merge else 0

    def run(self, kernel: Kernel, out: Strided, *inputs: Strided) -> None:
        q, k, v, mask = (*inputs, inputs[0])[:4]
        summaries = self._context.empty(self._summaries) if self._merge else q  # or else it is never touched
        kernel(out, q, k, v, mask, summaries, scalars=self._numbers)
        if self._merge:
            self._merge(out, summaries, scalars=self._numbers)
