"""Gathers and scatters."""

import math
import struct
from functools import partial

from nnops._base.dtypes import int32, int64
from nnops._base.operand import Shape, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.indexing.problem import Accumulate, Gather, Scatter, sort
from nnops._core.walk import Stream, Walk
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import capacity
from nnops.cl.codegen.runs import ByAlignment, run_width
from nnops.cl.codegen.walk import units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.indexing.sort import SortPlan

_GATHER, _CLEAR, _CLAIM, _SCATTER = range(4)
*_LISTING, _SORTED = (struct.pack("i", phase) for phase in range(4))
_RUN = 4
_LONG_LIST = 32  # updates to a place. If that is their average, sorting is quicker.
_SECTOR = 8  # elements: fewer neighbours than this waste bandwidth


def _width(selection: Gather, value_steps: Shape) -> int:
    """The elements that move as one item: several, if whole rows are selected, and all can be aligned."""
    x = selection.x
    if selection.axis + len(selection.indices) == x.ndim or (x.strides[-1], value_steps[-1]) != (1, 1):
        return 1
    return run_width(math.gcd(x.shape[-1], *x.strides[:-1], *value_steps[:-1]), x.dtype)


def _moving_kernel(context: Context, selection: Gather, value_steps: Shape, mode: int) -> ByAlignment:
    width = _width(selection, value_steps)
    return ByAlignment(
        width,
        lambda is_aligned: _kernel(context, selection, value_steps, mode, width if is_aligned else 1),
        count=2,
    )


def _kernel(context: Context, selection: Gather, value_steps: Shape, mode: int, width: int) -> Kernel:
    def in_items(steps: Shape) -> Shape:
        return (*(step // width for step in steps[:-1]), *steps[-1:])

    x, first, count = selection.x, selection.axis, len(selection.indices)
    shape, value_steps = selection.selected_shape, in_items(value_steps)
    if width > 1:
        shape, x = (*shape[:-1], shape[-1] // width), x._replace(strides=in_items(x.strides))
    index_shape, rest = selection.indices[0].shape, x.strides[first + count :]
    by_index = [contiguous(index_shape, int32).strides, *(index.strides for index in selection.indices)]
    steps = [x.strides[:first] + (0,) * len(index_shape) + rest, value_steps]
    steps += [(0,) * first + strides + (0,) * len(rest) for strides in by_index]
    walk = Walk(shape, tuple(map(Stream, steps)))
    if mode in (_CLEAR, _CLAIM):
        walk = walk.along(range(first, first + len(index_shape)))
    layout = units(walk.simplified(), _RUN)
    macros = walk_macros(len(steps), 0, layout)
    return Kernel(
        context,
        "indexed",
        headers=(["walk"], ["indices"]),
        macros={
            **macros,
            "RUN": _RUN,
            "WIDTH": width,
            "item_t": "uint4" if width > 1 else language.stored_type(language.bits_dtype(x.dtype)),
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
        self._kernel = _moving_kernel(context, problem, problem.result.strides, _GATHER)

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
            _moving_kernel(context, selection, problem.values.strides, m) for m in (_CLEAR, _CLAIM, _SCATTER)
        ]

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        owners = self._context.empty(self._owners)
        for kernel in self._kernels:
            kernel(out, inputs[1], owners, *inputs[2:])


class AccumulatePlan(Plan):
    """Linking the updates, unlike atomics, combines them in the same order every time."""

    is_recordable = True

    def __init__(self, context: Context, problem: Accumulate, config: None) -> None:
        dtype, (rows, width), count = problem.result.dtype, problem.result.shape, problem.updates
        self._context, self._links = context, contiguous((count, 2), int32)
        # If the device runs all the searches at once, they take about as long as applying the longest list does.
        if count <= min(capacity(context) // 2, _LONG_LIST * rows):
            self._sort, self._scratch = None, [contiguous((count,), int32)] * 2
        else:
            self._scratch = [contiguous((count,), int64)]
            by_place = sort(self._scratch, gives_indices=True, stable=True)
            self._sort = SortPlan(context, by_place, bits=max(rows - 1, 1).bit_length())
        self.workspace = sum(x.nbytes for x in (self._links, *self._scratch))
        self.workspace += self._sort.workspace if self._sort else 0
        kernel = partial(Kernel, context, headers=(["links"], []))
        self._link = kernel(
            "link_updates",
            macros={},
            buffers=["links", "places", "heads", "tails", "order"],
            sizes={"updates": count, "rows": rows},
            items=count,
        )
        lanes = max(ceil_div(width, _RUN), min(width, _SECTOR))
        self._accumulate = kernel(
            "accumulate",
            macros={
                "RUN": _RUN,
                "value_t": language.value_type(dtype),
                "COMBINE": language.function("combine", problem.combine(), [dtype, dtype]),
            },
            buffers=["x", "updates", "places", "links"],
            sizes={"updates": count, "width": width, "lanes": divisor(lanes)},
            items=count * lanes,
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        _, updates, places = inputs
        links, *scratch = map(self._context.empty, (self._links, *self._scratch))
        if self._sort:  # the kernel ignores the buffers that it has no use for
            self._sort.run(scratch[0], places)
            self._link(links, places, *scratch * 3, scalars=[_SORTED])
        else:
            for phase in _LISTING:
                self._link(links, places, *scratch, places, scalars=[phase])
        self._accumulate(out, updates, places, links)


def algorithms(context: Context) -> Algorithms:
    return {
        Accumulate: [context.algorithm("ordered scatter", AccumulatePlan)],
        Gather: [context.algorithm("gather", GatherPlan)],
        Scatter: [context.algorithm("scatter", ScatterPlan)],
    }
