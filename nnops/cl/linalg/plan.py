"""Stacks of matrices that fit in local memory. Like NumPy, it computes in double precision, if the device has that."""

import functools
import math
from typing import get_args

import numpy as np

from nnops._base.dtypes import DType, float32, float64, int32
from nnops._base.errors import UnsupportedError
from nnops._base.operand import MAX_ELEMENTS, Operand, ceil_div
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.expression import apply, placeholder
from nnops._core.linalg.problem import Elimination, Goal
from nnops._core.walk import Stream, Walk
from nnops.cl.codegen import language
from nnops.cl.codegen.phases import phase_macro
from nnops.cl.codegen.walk import units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor

_MAX_ORDER = 64  # a work-item keeps the used rows in one word
_GROUP = 128
_SMALL_BYTES, _LARGE_BYTES = 18 * 1024, 47 * 1024  # of local memory. With less, a GPU holds more work-groups.
_FEW_COLUMNS = 16  # that are worth an elimination of their own
_FAILURES = {
    "solve": "Singular matrix",
    "inv": "Singular matrix",
    "cholesky": "Matrix is not positive definite",
}


def _working_dtype(context: Context, problem: Elimination) -> DType:
    return np.result_type(problem.result.dtype, float64 if context.has_float64 else float32)


def _slots(context: Context, problem: Elimination, nbytes: int) -> int:
    """The elements that fit in so much local memory, or in all that the pivots leave."""
    return min(nbytes, context.local_bytes - 1024) // _working_dtype(context, problem).itemsize


def _room_beside(problem: Elimination, slots: int) -> int:
    """The columns that fit beside one matrix, in rows of an odd length."""
    return (slots // problem.order - 1 | 1) - problem.order


def _refusal(context: Context, problem: Elimination) -> str | None:
    if not 0 < problem.order <= min(_MAX_ORDER, context.group_size):
        return f"it takes matrices of 1 to {min(_MAX_ORDER, context.group_size)} rows"
    if _room_beside(problem, _slots(context, problem, _LARGE_BYTES)) < 1:
        return "a matrix doesn't fit in local memory"
    return None if problem.a.size <= MAX_ELEMENTS else "there are too many matrices"


def _macros(problem: Elimination, b: Operand, dtype: DType) -> dict[str, object]:
    x, y, real = placeholder(0, dtype), placeholder(1, dtype), np.finfo(dtype).dtype
    unary = {"size_of": abs(x), "sign_of": apply("sign", x), "conjugated": apply("conjugate", x)}
    functions = [language.function(name, formula, [dtype]) for name, formula in unary.items()]
    functions += [language.function(name, z, [dtype] * 2) for name, z in (("times", x * y), ("ratio", x / y))]
    a, result = problem.a.dtype, problem.result.dtype
    return {
        "a_t": language.stored_type(a),
        "b_t": language.stored_type(b.dtype),
        "y_t": language.stored_type(result),
        "value_t": language.value_type(dtype),
        "real_t": language.value_type(real),
        "IS_COMPLEX": dtype.kind == "c",
        "LOG_TWO": language.literal(math.log(2), real),
        "ARITHMETIC": " ".join(functions),
        "LOAD_A(index)": language.cast(language.load(a, "a", "index"), a, dtype),
        "LOAD_B(index)": language.cast(language.load(b.dtype, "b", "index"), b.dtype, dtype),
        "STORE(index, value)": language.store(result, "y", "index", language.cast("(value)", dtype, result)),
    }


def _kernel(context: Context, problem: Elimination, group: int) -> Kernel:
    a, b, order, columns = problem.a, problem.b or problem.a, problem.order, problem.right_columns
    if group < order:
        raise UnsupportedError(f"{context.name} allows this kernel {group} work-items, but it needs {order}")
    chunk, slots = min(columns, max(order, _FEW_COLUMNS)) or 1, _slots(context, problem, _SMALL_BYTES)
    if _room_beside(problem, slots) < chunk:
        slots = _slots(context, problem, _LARGE_BYTES)
    chunks = ceil_div(columns, min(chunk, _room_beside(problem, slots))) or 1
    chunk = ceil_div(columns, chunks)
    pitch = order + chunk | 1
    group_matrices = min(group // order, slots // (order * pitch))
    stack = units(Walk(problem.batch, (Stream(a.strides[:-2]), Stream(b.strides[:-2]))).simplified(), 1)
    walk = walk_macros(2, 0, stack)
    return Kernel(
        context,
        "eliminate",
        headers=(["walk"], []),
        macros={
            **phase_macro(context),
            **walk,
            **_macros(problem, b, _working_dtype(context, problem)),
            "SLOTS": slots,
        },
        buffers=["y", "a", "b", "has_failed"],
        sizes=dict(
            stack=stack.field(walk["RANK"]),
            goal=get_args(Goal).index(problem.goal),
            order=divisor(order),
            pitch=pitch,
            group_matrices=group_matrices,
            columns=columns,
            chunk=divisor(chunk),
            chunks=divisor(chunks),
            **dict(
                zip(("a_row", "a_column", "b_row", "b_column"), a.strides[-2:] + b.strides[-2:], strict=True)
            ),
        ),
        items=ceil_div(stack.total, group_matrices) * chunks * group,
        group=group,
        regrouped=functools.partial(_kernel, context, problem),
    )


class EliminationPlan(Plan):
    """A goal that can fail waits for the kernel, to learn whether it did."""

    def __init__(self, context: Context, problem: Elimination, config: None) -> None:
        self._context, self._failure = context, _FAILURES.get(problem.goal)
        self._kernel = _kernel(context, problem, min(_GROUP, context.group_size))
        self.is_recordable = self._failure is None
        self._flags: list[Strided] = []  # that are clear, and that no call is using

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        if self._failure is None:
            return self._kernel(out, inputs[0], inputs[-1], out)
        try:
            flag = self._flags.pop()
        except IndexError:
            flag = self._context.upload(np.zeros(1, int32))
        self._kernel(out, inputs[0], inputs[-1], flag)
        if self._context.download(flag)[0]:
            raise np.linalg.LinAlgError(self._failure)
        self._flags.append(flag)


def algorithms(context: Context) -> Algorithms:
    return {Elimination: [context.algorithm("elimination", EliminationPlan, refusal=_refusal)]}
