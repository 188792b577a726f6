"""The plan of a `Tally`."""

import math
import struct

from nnops._base.dtypes import int32, uint32
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.regions.problem import Tally
from nnops.cl.codegen import language
from nnops.cl.codegen.walk import WARP
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, Kernel, divisor
from nnops.cl.filtering.keys import key_macros

_CLEAR, _FIRST_PASS, _SECOND_PASS, _FINISH = (struct.pack("i", phase) for phase in range(4))
_HEIGHT = 32  # the elements of a work-item


def _macros(problem: Tally) -> dict[str, object]:
    (label, value, entry), axes, dtype = problem.dtypes, len(problem.axes), problem.result.dtype
    inputs = value, entry, *[int32] * (1 + axes)
    coordinates = ", ".join(f"along[{axis}]" for axis in range(axes))
    names = [f"term{column}" for column in range(len(problem.terms))]
    return {
        **key_macros(dtype),
        "y_t": language.stored_type(dtype),
        "label_t": language.stored_type(label),
        "x_t": language.stored_type(value),
        "entry_t": language.stored_type(entry),
        "LOAD_LABEL(index)": language.load(label, "labels", "index"),
        "LOAD(index)": language.load(value, "x", "index"),
        "LOAD_ENTRY(index)": language.load(entry, "entries", "index"),
        "IS_SUM": problem.op == "add",
        "IS_MINIMUM": problem.op == "minimum",
        "AXES": axes,
        "HEIGHT": _HEIGHT,
        "COLUMNS": len(names),
        "TERMS": " ".join(
            language.function(*pair, inputs) for pair in zip(names, problem.terms, strict=True)
        ),
        "TERMS_AT(value, entry, index)": ", ".join(
            f"{name}(value, entry, index, {coordinates})" for name in names
        ),
    }


class TallyPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Tally, config: None) -> None:
        size, result = math.prod(problem.shape), problem.result
        width = problem.shape[-1] if problem.shape else 1
        stride = width if WARP <= width <= size // _HEIGHT else WARP
        words = contiguous((result.size, 4), uint32)
        self._allocate = context.allocator(words)
        self.workspace = words.nbytes
        self._first = struct.pack("q", problem.first)
        self._passes = [_FIRST_PASS, *[_SECOND_PASS] * (problem.op == "add" or result.dtype.itemsize == 8)]
        extents = [word for extent in problem.axes for word in divisor(extent).words]
        self._by_entries, self._by_columns = (
            Kernel(
                context,
                "tally",
                headers=([], ["keys"]),
                macros=_macros(problem),
                buffers=["y", "labels", "x", "entries", "words"],
                sizes=dict(
                    size=size,
                    rows=result.shape[0],
                    stride=divisor(stride),
                    shape=Field("struct { Divisor each[AXES]; }", extents),
                ),
                items=items,
            )
            for items in (result.size, ceil_div(size, stride * _HEIGHT) * stride)
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        buffers = out, *inputs, self._allocate()
        self._by_entries(*buffers, scalars=[_CLEAR, self._first])
        for phase in self._passes:
            self._by_columns(*buffers, scalars=[phase, self._first])
        self._by_entries(*buffers, scalars=[_FINISH, self._first])


def algorithms(context: Context) -> Algorithms:
    return {Tally: [context.algorithm("atomic tally", TallyPlan)]}
