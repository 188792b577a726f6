"""Makes elementwise functions that act as NumPy's ufuncs do: with ``out=`` and its kin, and methods such as `reduce`.

They are plain functions with attributes, which are quicker to call than instances of a class, and pickle by name.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.manipulation import broadcast_to
from nnops._api.operands import (
    PYTHON_SCALARS,
    as_array_beside,
    as_first,
    as_target,
    binary,
    mapped,
    pair,
    require_castable,
    unwrap,
)
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, as_dtype, bool_, with_scalar
from nnops._base.errors import DTypeError, named
from nnops._base.forking import lazy_import
from nnops._base.operand import Operand, Shape
from nnops._base.options import Casting
from nnops._core import expression
from nnops._core.map.problem import Map, elementwise
from nnops._runtime.dispatch import run

_KEYWORDS = """
    out : Array, optional
        Receives the result, which is broadcast to it.
    where : array_like
        Where this is false, `out` keeps its values.
    dtype : dtype, optional
        To compute in.
    casting : str
        Which casts to `dtype` and into `out` are allowed, as in `numpy.can_cast`.
    """
_OPERANDS = {
    1: "x : array_like\n        The input.",
    2: "x1, x2 : array_like\n        The operands, which broadcast.",
}


class UnaryUfunc(Protocol):
    __name__: str

    def __call__(
        self, x: ArrayLike, /, out: Array | None = None, *, where: ArrayLike = True,
        dtype: DTypeLike | None = None, casting: Casting = "same_kind",
    ) -> Array: ...  # fmt: skip
    def at(self, a: Array, indices: Any, /) -> None: ...


class BinaryUfunc(Protocol):
    __name__: str

    def __call__(
        self, x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None, *, where: ArrayLike = True,
        dtype: DTypeLike | None = None, casting: Casting = "same_kind",
    ) -> Array: ...  # fmt: skip
    def reduce(
        self, array: ArrayLike, axis: Ints | None = 0, dtype: DTypeLike | None = None, out: Array | None = None,
        keepdims: bool = False, initial: Any = None, where: ArrayLike = True,
    ) -> Array: ...  # fmt: skip
    def accumulate(
        self, array: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None, out: Array | None = None
    ) -> Array: ...
    def reduceat(
        self, array: ArrayLike, indices: ArrayLike, axis: int = 0, dtype: DTypeLike | None = None,
        out: Array | None = None,
    ) -> Array: ...  # fmt: skip
    def outer(self, a: ArrayLike, b: ArrayLike, /, **keywords: Any) -> Array: ...
    def at(self, a: Array, indices: Any, b: ArrayLike, /) -> None: ...


def unary_ufunc(name: str, summary: str, how: str | Callable[[Any], Array] | None = None) -> UnaryUfunc:
    """`how` is a function of the operand, or the name of an `Expr` operation, by default `name`."""
    chosen = how or name
    compute = partial(mapped, chosen) if isinstance(chosen, str) else chosen

    def function(
        x: ArrayLike, /, out: Array | None = None, *, where: ArrayLike = True, dtype: DTypeLike | None = None,
        casting: Casting = "same_kind",
    ) -> Array:  # fmt: skip
        if out is None and where is True and dtype is None:
            return compute(x)
        return _with_keywords(chosen, compute, [x], out, where, dtype, casting)

    return cast(UnaryUfunc, _finished(function, name, summary, 1, ["at"]))


def binary_ufunc(
    name: str, summary: str, how: str | Callable[[Any, Any], Array] | None = None
) -> BinaryUfunc:
    """`how` is a function of the operands, or the name of an `Expr` operation, by default `name`."""
    chosen = how or name
    compute = partial(binary, chosen) if isinstance(chosen, str) else chosen

    def function(
        x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None, *, where: ArrayLike = True,
        dtype: DTypeLike | None = None, casting: Casting = "same_kind",
    ) -> Array:  # fmt: skip
        if out is None and where is True and dtype is None:
            return compute(x1, x2)
        return _with_keywords(chosen, compute, [x1, x2], out, where, dtype, casting)

    methods = ["reduce", "accumulate", "reduceat", "outer", "at"]
    return cast(BinaryUfunc, _finished(function, name, summary, 2, methods))


def _finished(function: Callable[..., Array], name: str, summary: str, nin: int, methods: list[str]) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary}\n\n    Parameters\n    ----------\n    {_OPERANDS[nin]}{_KEYWORDS}"
    ufunc = named(function)
    vars(ufunc).update({method: partial(_call_method, method, ufunc) for method in methods})
    return ufunc


def _call_method(method: str, ufunc: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(lazy_import("nnops._numpy.ufunc_methods"), method)(ufunc, *args, **kwargs)


def _into_out(operands: Sequence[Operand], op: str, shape: Shape, dtype: DType, casting: Casting) -> Map:
    """The rule of an operation that writes straight to `out`."""
    require_castable(elementwise(operands, op).result.dtype, dtype, casting)
    return elementwise(operands, op, dtype, shape)


def _cast(value: Any, others: Sequence[Any], dtype: DType, casting: Casting) -> Array:
    x = as_first(value, *others)
    require_castable(
        with_scalar(dtype, type(value)) if type(value) in PYTHON_SCALARS else x.dtype, dtype, casting
    )
    return x.astype(dtype, copy=False)


def _with_keywords(
    how: str | Callable[..., Array], compute: Callable[..., Array], operands: list[Any], out: Any, where: Any,
    dtype: Any, casting: Casting,
) -> Array:  # fmt: skip
    (out,) = out if type(out) is tuple else (out,)
    target = None if out is None else as_target(out)
    if target is not None and not any(type(x) is Array for x in operands):
        place = next((i for i, x in enumerate(operands) if type(x) not in PYTHON_SCALARS), 0)
        operands[place] = as_array_beside(target, operands[place])
    if dtype is not None and as_dtype(dtype) != bool_:  # a comparison's dtype is that of its result alone
        operands = [_cast(x, operands, as_dtype(dtype), casting) for x in operands]
    given: Array = out
    if target is not None and where is True and dtype is None and isinstance(how, str):
        device, tensors = pair(how, *operands) if len(operands) == 2 else unwrap(operands, True)
        options = (how, target.shape, target.dtype, casting)
        run(device, _into_out, options, tensors, as_target(out, device)._tensor)
        return given

    with np.errstate(all=None if where is True else "ignore"):  # what is masked out must not warn
        result = compute(*operands)
    if dtype is not None and result.dtype != as_dtype(dtype):
        raise DTypeError(f"these operands give {result.dtype}, not the dtype {as_dtype(dtype)}")
    if target is None:
        return result
    require_castable(result.dtype, as_target(out, result._device).dtype, casting)
    result = broadcast_to(result.astype(target.dtype, copy=False), target.shape)
    if where is not True:
        result = mapped(
            expression.where, broadcast_to(as_array_beside(target, where), target.shape), result, target
        )
    target[...] = result
    return given
