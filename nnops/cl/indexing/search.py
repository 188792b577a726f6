"""Searching a sorted vector."""

from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.indexing.problem import Search
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel
from nnops.cl.indexing.staging import densifier


class SearchPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Search, config: None) -> None:
        ordered, values, dtype = problem.ordered, problem.values, problem.ordered.dtype
        self._dense, self.workspace = densifier(context, values), 0 if values.is_contiguous else values.nbytes
        self._kernel = Kernel(
            context,
            "search",
            macros={
                "key_t": language.stored_type(dtype),
                "value_t": language.value_type(dtype),
                "IS_COMPLEX": dtype.kind == "c",
                "LOAD(keys, index)": language.load(dtype, "(keys)", "index"),
            },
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
        self._kernel(out, inputs[0], self._dense(inputs[1]))


def algorithms(context: Context) -> Algorithms:
    return {Search: [context.algorithm("search", SearchPlan)]}
