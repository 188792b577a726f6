"""Gathers and scatters."""

import math

from nnops._base.dtypes import int32, int64
from nnops._base.operand import Shape, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.indexing.problem import Accumulate, Gather, Scatter, sort
from nnops._core.walk import Stream, Walk
from nnops.cl.codegen import language
from nnops.cl.codegen.walk import units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.indexing.sort import SortPlan

_GATHER, _CLEAR, _CLAIM, _SCATTER = range(4)
_RUN = 4
_SECTOR = 8  # elements: fewer neighbours than this waste bandwidth


def _kernel(context: Context, selection: Gather, value_steps: Shape, mode: int) -> Kernel:
    x, first, count = selection.x, selection.axis, len(selection.indices)
    index_shape, rest = selection.indices[0].shape, x.strides[first + count :]
    by_index = [contiguous(index_shape, int32).strides, *(index.strides for index in selection.indices)]
    steps = [x.strides[:first] + (0,) * len(index_shape) + rest, value_steps]
    steps += [(0,) * first + strides + (0,) * len(rest) for strides in by_index]
    walk = Walk(selection.selected_shape, tuple(map(Stream, steps)))
    if mode in (_CLEAR, _CLAIM):
        walk = walk.along(range(first, first + len(index_shape)))
    layout = units(walk.simplified(), _RUN)
    macros = walk_macros(len(steps), 0, layout)
    return Kernel(
        context,
        "indexed",
        headers=(["walk"], []),
        macros={
            **macros,
            "RUN": _RUN,
            "item_t": language.stored_type(language.bits_dtype(x.dtype)),
            "INDICES": ", ".join(f"__global const long *index{k}" for k in range(count)),
            "FOLLOW_ALL": " ".join(f"FOLLOW({k})" for k in range(count)),
        },
        buffers=["array", "values", "owners", *(f"index{k}" for k in range(count))],
        sizes={
            "walk": layout.field(macros["RANK"]),
            "mode": mode,
            **{f"extent{k}": x.shape[first + k] for k in range(count)},
            **{f"step{k}": x.strides[first + k] for k in range(count)},
        },
        items=layout.total,
    )


class GatherPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Gather, config: None) -> None:
        self._kernel = _kernel(context, problem, problem.result.strides, _GATHER)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(inputs[0], out, out, *inputs[1:])


class ScatterPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Scatter, config: None) -> None:
        selection = problem.selection
        places = math.prod(selection.x.shape[selection.axis :][: len(selection.indices)])
        self._context, self._owners = context, contiguous((places,), int32)
        self.workspace = self._owners.nbytes
        self._kernels = [
            _kernel(context, selection, problem.values.strides, m) for m in (_CLEAR, _CLAIM, _SCATTER)
        ]

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        owners = self._context.empty(self._owners)
        for kernel in self._kernels:
            kernel(out, inputs[1], owners, *inputs[2:])


class AccumulatePlan(Plan):
    """Sorting the updates, unlike atomics, combines them in the same order every time."""

    is_recordable = True

    def __init__(self, context: Context, problem: Accumulate, config: None) -> None:
        dtype, (rows, width) = problem.result.dtype, problem.result.shape
        lanes = max(ceil_div(width, _RUN), min(width, _SECTOR))
        places = contiguous((problem.updates,), int64)
        self._sort = SortPlan(
            context,
            sort([places], gives_indices=True, stable=True),
            bits=max(rows - 1, 1).bit_length(),
        )
        self._context, self._order, self.workspace = context, places, self._sort.workspace + places.nbytes
        self._kernel = Kernel(
            context,
            "accumulate",
            macros={
                "RUN": _RUN,
                "value_t": language.value_type(dtype),
                "COMBINE": language.function("combine", problem.combine(), [dtype, dtype]),
            },
            buffers=["x", "updates", "places", "order"],
            sizes={"updates": problem.updates, "rows": rows, "width": width, "lanes": divisor(lanes)},
            items=problem.updates * lanes,
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        _, updates, places = inputs
        order = self._context.empty(self._order)
        if order.size:
            self._sort.run(order, places)
            self._kernel(out, updates, places, order)


def algorithms(context: Context) -> Algorithms:
    return {
        Accumulate: [context.algorithm("sorted scatter", AccumulatePlan)],
        Gather: [context.algorithm("gather", GatherPlan)],
        Scatter: [context.algorithm("scatter", ScatterPlan)],
    }
