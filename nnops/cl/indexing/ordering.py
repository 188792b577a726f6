"""Sorting and searching."""

import struct

from nnops._base.dtypes import DType, int64
from nnops._base.operand import contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.copy.problem import padded
from nnops._core.indexing.problem import Search, Sort
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.map.plan import CopyPlan


def _key_macros(dtype: DType) -> dict[str, object]:
    return {
        "key_t": language.stored_type(dtype),
        "value_t": language.value_type(dtype),
        "IS_COMPLEX": dtype.kind == "c",
        "LOAD(keys, index)": language.load(dtype, "(keys)", "index"),
        "STORE(keys, index, value)": language.store(dtype, "keys", "index", "value"),
    }


class SortPlan(Plan):
    def __init__(self, context: Context, problem: Sort, config: None) -> None:
        x = problem.x
        self._context, self._gives_indices = context, problem.gives_indices
        self._stage = CopyPlan(context, padded(x))
        self._indices = contiguous(x.shape if problem.gives_indices else (), int64)
        self._widths = [struct.pack("I", 2**i) for i in range(max(1, (x.shape[-1] - 1).bit_length()))]
        self.workspace = 2 * (x.nbytes + self._indices.nbytes) - problem.result.nbytes
        self._merge = Kernel(
            context,
            "merge",
            headers=([], ["order"]),
            macros=_key_macros(x.dtype),
            buffers=["merged", "merged_indices", "keys", "indices"],
            sizes={"size": x.size, "length": divisor(x.shape[-1]), "has_indices": problem.gives_indices},
            items=x.size,
        )
        self.make = self.sorted

    def sorted(self, x: Strided) -> Strided:
        empty = self._context.empty
        source = self._stage(x), empty(self._indices)
        target = empty(self._stage.result), empty(self._indices)
        for width in self._widths:
            self._merge(*target, *source, scalars=[width])
            source, target = target, source
        return source[self._gives_indices]

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        layout = self._indices if self._gives_indices else self._stage.result
        CopyPlan(self._context, padded(layout)).run(out, self.sorted(*inputs))


class SearchPlan(Plan):
    def __init__(self, context: Context, problem: Search, config: None) -> None:
        ordered, values = problem.ordered, problem.values
        self._stage, self.workspace = CopyPlan(context, padded(values)), values.nbytes
        self._kernel = Kernel(
            context,
            "search",
            headers=([], ["order"]),
            macros=_key_macros(ordered.dtype),
            buffers=["y", "keys", "values"],
            sizes=dict(
                size=values.size,
                length=ordered.size,
                step=ordered.strides[0],
                after_equals=problem.after_equals,
            ),
            items=values.size,
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, inputs[0], self._stage(inputs[1]))


def algorithms(context: Context) -> Algorithms:
    return {Sort: [context.algorithm("merge", SortPlan)], Search: [context.algorithm("search", SearchPlan)]}
