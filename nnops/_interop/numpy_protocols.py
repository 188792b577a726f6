"""NumPy's functions on our arrays.

For CPU arrays, NumPy itself does the work on their memory. For OpenCL arrays, a function that is in the tables here
runs on the device. Any other is called on host copies, as from `numpy.asarray`, and returns NumPy arrays, which SciPy
relies on. If it writes to those copies, they are copied back to the device.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api import (
    creation,
    dtypes,
    indexing,
    joining,
    linear_algebra,
    manipulation,
    ranges,
    searching,
    sets,
    sorting,
    statistics,
    utility,
)
from nnops._api.array import Array, wrap
from nnops._api.elementwise import arithmetic
from nnops._api.host import is_clean
from nnops._api.operands import as_array, as_arrays, binary, is_on_host, mapped, two_devices
from nnops._api.operators import is_operand
from nnops._base.errors import DTypeError, TwoDevicesError
from nnops._base.nesting import map_leaves
from nnops._base.tensor import HostArray, is_writable
from nnops._runtime.devices import CPU

# Each of these ufuncs is an `Expr` operation of the same name.
_ELEMENTWISE = frozenset({
    np.absolute, np.add, np.arccos, np.arccosh, np.arcsin, np.arcsinh, np.arctan, np.arctan2, np.arctanh,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.ceil, np.conjugate, np.copysign, np.cos, np.cosh, np.divide,
    np.equal, np.exp, np.expm1, np.floor, np.floor_divide, np.greater, np.greater_equal, np.hypot, np.invert,
    np.isfinite, np.isinf, np.isnan, np.left_shift, np.less, np.less_equal, np.log, np.log1p, np.log2, np.log10,
    np.logaddexp, np.logical_and, np.logical_not, np.logical_or, np.logical_xor, np.maximum, np.minimum,
    np.multiply, np.negative, np.nextafter, np.not_equal, np.positive, np.power, np.reciprocal, np.remainder,
    np.right_shift, np.rint, np.sign, np.signbit, np.sin, np.sinh, np.sqrt, np.square, np.subtract, np.tan, np.tanh,
    np.trunc,
})  # fmt: skip
# The functions that have a ``like=`` parameter.
_TAKE_LIKE = frozenset({
    np.arange, np.array, np.asanyarray, np.asarray, np.ascontiguousarray, np.asfortranarray, np.empty, np.eye,
    np.frombuffer, np.fromfile, np.fromfunction, np.fromiter, np.fromstring, np.full, np.genfromtxt, np.identity,
    np.loadtxt, np.ones, np.require, np.tri, np.zeros,
})  # fmt: skip
_PRODUCTS: dict[Any, Callable[..., Array]] = {
    np.matmul: linear_algebra.matmul,
    np.vecdot: linear_algebra.vecdot,
}
_REDUCTIONS: dict[Any, Callable[..., Array]] = {
    np.add: statistics.sum, np.multiply: statistics.prod, np.maximum: statistics.max, np.minimum: statistics.min,
    np.logical_and: utility.all, np.logical_or: utility.any,
}  # fmt: skip


def _without_nan(x: Array, fill: float) -> Array:
    return searching.where(mapped("isnan", x), fill, x) if x.dtype.kind in "fc" else x


def _nanmean(a: Array, axis: Any = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> Array:
    present = statistics.mean(~mapped("isnan", a), axis=axis, keepdims=keepdims)
    average = statistics.mean(_without_nan(a, 0), axis=axis, dtype=dtype, keepdims=keepdims)
    return mapped("divide", average, present, dtype=average.dtype)


def _nanvar(a: Array, axis: Any = None, ddof: float = 0, keepdims: bool = False) -> Array:
    distances = searching.where(mapped("isnan", a), 0, abs(a - _nanmean(a, axis, keepdims=True)))
    squares = (distances**2).sum(axis, keepdims=keepdims)
    freedom = (~mapped("isnan", a)).sum(axis, keepdims=keepdims) - ddof
    return mapped("divide", squares, searching.where(freedom > 0, freedom, np.nan), dtype=squares.dtype)


def _nan_extreme(find: Callable[..., Array], neutral: float) -> Callable[..., Array]:
    def extreme(a: Array, axis: Any = None, keepdims: bool = False) -> Array:
        found = find(_without_nan(a, neutral), axis=axis, keepdims=keepdims)
        if a.dtype.kind != "f":
            return found
        return searching.where(mapped("isnan", a).all(axis, keepdims=keepdims), np.nan, found)

    return extreme


def _running(scan: Callable[..., Array]) -> Callable[..., Array]:
    return lambda a, axis=None, dtype=None: scan(a.ravel() if axis is None else a, axis=axis, dtype=dtype)


def _dot(a: Any, b: Any) -> Array:
    a, b = as_arrays(a, b)
    return linear_algebra.tensordot(a, b, axes=(-1, -min(b.ndim, 2))) if a.ndim and b.ndim else a * b


def _clip(a: Any, a_min: Any = None, a_max: Any = None) -> Array:
    """`numpy.clip` promotes `a` with the bounds, whereas the standard's `clip` keeps its dtype."""
    a = a if a_min is None else arithmetic.maximum(a, a_min)
    return arithmetic.positive(a) if a_max is None else arithmetic.minimum(a, a_max)


def _array_equal(a1: Any, a2: Any) -> bool:
    a1, a2 = as_arrays(a1, a2)
    return a1.shape == a2.shape and bool((a1 == a2).all())


# Each of ours takes NumPy's arguments in NumPy's order, or under NumPy's names.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.iscomplexobj: lambda x: x.dtype.kind == "c",
    np.isrealobj: lambda x: x.dtype.kind != "c",
    np.result_type: dtypes.result_type,
    np.can_cast: dtypes.can_cast,
    np.astype: creation.astype,
    np.copy: Array.copy,
    np.empty_like: creation.empty_like,
    np.zeros_like: creation.zeros_like,
    np.ones_like: creation.ones_like,
    np.full_like: creation.full_like,
    np.tril: ranges.tril,
    np.triu: ranges.triu,
    np.meshgrid: ranges.meshgrid,
    np.reshape: manipulation.reshape,
    np.ravel: Array.ravel,
    np.transpose: manipulation.transpose,
    np.moveaxis: manipulation.moveaxis,
    np.matrix_transpose: linear_algebra.matrix_transpose,
    np.expand_dims: manipulation.expand_dims,
    np.squeeze: manipulation.squeeze,
    np.flip: manipulation.flip,
    np.broadcast_to: manipulation.broadcast_to,
    np.broadcast_arrays: manipulation.broadcast_arrays,
    np.unstack: manipulation.unstack,
    np.concatenate: joining.concatenate,
    np.stack: joining.stack,
    np.roll: joining.roll,
    np.tile: joining.tile,
    np.repeat: joining.repeat,
    np.take: indexing.take,
    np.take_along_axis: indexing.take_along_axis,
    np.real: arithmetic.real,
    np.imag: arithmetic.imag,
    np.round: arithmetic.round,
    np.clip: _clip,
    np.where: lambda condition, *choices: (
        searching.where(condition, *choices) if choices else searching.nonzero(condition)
    ),
    np.nonzero: searching.nonzero,
    np.count_nonzero: searching.count_nonzero,
    np.argmax: searching.argmax,
    np.argmin: searching.argmin,
    np.searchsorted: searching.searchsorted,
    np.sort: sorting.sort,
    np.argsort: sorting.argsort,
    np.isin: sets.isin,
    np.unique_values: sets.unique_values,
    np.unique_counts: sets.unique_counts,
    np.unique_inverse: sets.unique_inverse,
    np.unique_all: sets.unique_all,
    np.sum: statistics.sum,
    np.prod: statistics.prod,
    np.mean: statistics.mean,
    np.var: Array.var,
    np.std: Array.std,
    np.max: statistics.max,
    np.amax: statistics.max,
    np.min: statistics.min,
    np.amin: statistics.min,
    np.cumsum: _running(statistics.cumulative_sum),
    np.cumprod: _running(statistics.cumulative_prod),
    np.cumulative_sum: statistics.cumulative_sum,
    np.cumulative_prod: statistics.cumulative_prod,
    np.nansum: lambda a, axis=None, dtype=None, keepdims=False: _without_nan(a, 0).sum(
        axis, dtype, keepdims=keepdims
    ),
    np.nanmean: _nanmean,
    np.nanvar: _nanvar,
    np.nanstd: lambda a, axis=None, ddof=0, keepdims=False: mapped("sqrt", _nanvar(a, axis, ddof, keepdims)),
    np.nanmax: _nan_extreme(statistics.max, -np.inf),
    np.nanmin: _nan_extreme(statistics.min, np.inf),
    np.all: utility.all,
    np.any: utility.any,
    np.diff: utility.diff,
    np.isclose: utility.isclose,
    np.allclose: utility.allclose,
    np.array_equal: _array_equal,
    np.dot: _dot,
    np.tensordot: linear_algebra.tensordot,
}


def _arrays_in(value: Any) -> Iterator[Array]:
    if type(value) is Array:
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _arrays_in(item)


def _by_numpy(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call NumPy on the arrays' memory, and give back the arrays among its results as ours."""
    outs = kwargs.get("out") if type(kwargs.get("out")) is tuple else (kwargs.get("out"),)
    given: dict[int, Any] = {id(out): out for out in outs if isinstance(out, np.ndarray)}

    def theirs(value: Any) -> Any:
        if type(value) is not Array:
            return value
        given.setdefault(id(value._tensor), value)
        return value._tensor

    def ours(value: Any) -> Any:
        if id(value) in given:
            return given[id(value)]
        is_array = type(value) is np.ndarray or isinstance(value, np.number | np.bool_)
        return wrap(CPU, np.asarray(value)) if is_array and is_clean(np.asarray(value)) else value

    args, kwargs = map_leaves(theirs, (args, kwargs))
    return map_leaves(ours, function(*args, **kwargs))


def _on_copies(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call NumPy on host copies, and copy back each one that it has changed, so that any way to write works."""
    arrays = {id(x): x for x in _arrays_in((args, kwargs))}
    originals = {key: np.asarray(x) for key, x in arrays.items() if x._device is not CPU}
    copies = {
        key: originals[key].copy("K") if key in originals else np.asarray(x) for key, x in arrays.items()
    }
    for key in originals:
        copies[key].flags.writeable = is_writable(arrays[key]._tensor)
    given = _by_name(function, args, kwargs)
    # An array that is handed in to be written is also what the call returns.
    targets = _arrays_in(args[:1] if given.get("copy") is False else given.get("out"))
    returned = {id(copies[id(x)]): x for x in targets}

    args, kwargs = map_leaves(lambda value: copies.get(id(value), value), (args, kwargs))
    result = function(*args, **kwargs)
    for key, original in originals.items():
        if not _same_bits(copies[key], original):
            arrays[key][...] = copies[key]

    def answer(value: Any) -> Any:
        if id(value) in returned:
            return returned[id(value)]
        if isinstance(value, np.ndarray) and any(
            np.may_share_memory(value, copies[key]) for key in originals
        ):
            value.flags.writeable = False  # a later write to this view would never reach the device
        return value

    return map_leaves(answer, result)


def _same_bits(a: HostArray, b: HostArray) -> bool:
    """Unlike ==, this finds NaN unchanged, and tells the two zeros apart."""
    parts = [(a.real, b.real), (a.imag, b.imag)] if a.dtype.kind == "c" else [(a, b)]
    return all(np.array_equal(x.view(f"u{x.itemsize}"), y.view(f"u{y.itemsize}")) for x, y in parts)


def _by_name(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        return inspect.signature(function).bind(*args, **kwargs).arguments | kwargs
    except (TypeError, ValueError):  # the call is wrong, or older NumPy has no signature for a C function
        return kwargs


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    (out, *_) = outs = kwargs.get("out", (None,))
    if not all(value is None or type(value) is Array or is_operand(value) for value in (*inputs, *outs)):
        return NotImplemented
    if is_on_host(*_arrays_in((inputs, kwargs))):
        return _by_numpy(getattr(ufunc, method), inputs, kwargs)
    # NumPy hands its scalars to a comparison as 0-d arrays.
    inputs = tuple(x[()] if type(x) is np.ndarray and not x.ndim else x for x in inputs)
    keywords = {
        key: value for key, value in kwargs.items() if key != "out" and (key != "dtype" or value is not None)
    }
    if not list(_arrays_in(inputs)):  # only `out` or `where` is ours
        return _on_copies(getattr(ufunc, method), inputs, kwargs)
    if (
        method == "reduce"
        and ufunc in _REDUCTIONS
        and np.ndim(inputs[0])
        and _accepts(_REDUCTIONS[ufunc], inputs, keywords)
    ):
        result = _REDUCTIONS[ufunc](*inputs, **{"axis": 0, **keywords})
    elif method == "__call__" and ufunc in _PRODUCTS and not keywords:
        result = _PRODUCTS[ufunc](*inputs)
    elif method == "__call__" and ufunc in _ELEMENTWISE and not keywords:
        result = (binary if ufunc.nin == 2 else mapped)(ufunc.__name__, *inputs)
    else:
        return _on_copies(getattr(ufunc, method), inputs, kwargs)
    if out is None:
        return result
    target = as_array(out)
    if target._device is not result._device:
        raise two_devices(result._device, target._device)
    if not np.can_cast(result.dtype, out.dtype, "same_kind"):
        raise DTypeError(
            f"{ufunc.__name__}: the result is {result.dtype}, so it can't be stored as {out.dtype}"
        )
    target[...] = result
    return out


def _created_like(like: Array, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """NumPy makes the array, and it goes to the device of `like` if its dtype is one of ours."""
    is_plain = len(args) == 1 and all(value is None for value in kwargs.values())
    if function in (np.asarray, np.asanyarray) and is_plain and type(args[0]) is Array:
        return args[0].to_device(like.device)
    made = function(*args, **kwargs)
    return creation.asarray(made, device=like.device) if type(made) is np.ndarray and is_clean(made) else made


def call_function(
    x: Array, function: Callable[..., Any], types: Collection[type], args: Any, kwargs: Any
) -> Any:
    """`x.__array_function__`. `x` is among the arguments, unless it was given as ``like=``."""
    if function in _TAKE_LIKE:
        return _created_like(x, function, args, kwargs)
    arrays = list(_arrays_in((args, kwargs)))
    if not arrays or not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if is_on_host(*arrays):
        return _by_numpy(function, args, kwargs)
    if function in FUNCTIONS:
        positional, named = _translated(function, args, kwargs)
        try:
            return FUNCTIONS[function](*positional, **named)
        # Fall back on NumPy, which either supports these arguments or raises its own error.
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            if isinstance(error, TwoDevicesError):
                raise
    return _on_copies(function, args, kwargs)


def _accepts(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _translated(theirs: Any, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Required arguments by position and the rest by name, without those that only repeat NumPy's defaults."""
    try:
        signature = inspect.signature(theirs)
    except ValueError:  # older NumPy has none for its C functions
        return args, kwargs
    positional: list[Any] = []
    named: dict[str, Any] = {}
    keyword_only = getattr(inspect.unwrap(FUNCTIONS[theirs]), "__kwdefaults__", None) or {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= value
        elif name in keyword_only and parameter.default is parameter.empty:
            named[name] = value
        elif parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(value)
        elif value is not parameter.default:
            named[name] = value
    return positional, named
