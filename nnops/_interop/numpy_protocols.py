"""NumPy's functions on our arrays.

For CPU arrays, NumPy itself does the work on their memory. For OpenCL arrays, our function of the same name does. If
there is none, or it refuses the arguments, NumPy's is called on host copies, as from `numpy.asarray`, and returns NumPy
arrays, which SciPy relies on. If it writes to those copies, they are copied back to the device.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from nnops._api import creation, decompositions
from nnops._api.array import Array
from nnops._api.by_numpy import by_numpy
from nnops._api.elementwise import arithmetic
from nnops._api.host import is_clean
from nnops._api.operands import arrays_in, device_of, is_on_host, stored
from nnops._api.operators import is_operand
from nnops._base.errors import TwoDevicesError
from nnops._base.nesting import map_leaves
from nnops._base.tensor import HostArray, is_placeholder, is_writable
from nnops._runtime.devices import CPU, default_device

NAMESPACES = ("", "fft", "linalg", "lib.stride_tricks")
# The functions that have a ``like=`` parameter.
_TAKE_LIKE = frozenset({
    np.arange, np.array, np.asanyarray, np.asarray, np.ascontiguousarray, np.asfortranarray, np.empty, np.eye,
    np.frombuffer, np.fromfile, np.fromfunction, np.fromiter, np.fromstring, np.full, np.genfromtxt, np.identity,
    np.loadtxt, np.ones, np.require, np.tri, np.zeros,
})  # fmt: skip


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Array:
    """`numpy.clip` promotes `a` with the bounds, whereas the standard's `clip` keeps its dtype."""
    a_min, a_max = bounds.pop("min", a_min), bounds.pop("max", a_max)
    a = a if a_min is None else arithmetic.maximum(a, a_min)
    return (
        arithmetic.positive(a, out, **bounds)
        if a_max is None
        else arithmetic.minimum(a, a_max, out, **bounds)
    )


def _stays_real(a: Array, eigenvalues: Array) -> bool:
    return a.dtype.kind != "c" and not is_placeholder(eigenvalues._tensor) and not eigenvalues.imag.any()


def _eig(a: Array) -> decompositions.EigResult:
    values, vectors = result = decompositions.eig(a)
    return decompositions.EigResult(values.real, vectors.real) if _stays_real(a, values) else result


def _eigvals(a: Array) -> Array:
    values = decompositions.eigvals(a)
    return values.real if _stays_real(a, values) else values


@functools.cache
def counterparts() -> dict[Any, Callable[..., Any]]:
    """Ours for each of NumPy's functions and ufuncs. They pair up by name, and take the same arguments."""
    table: dict[Any, Callable[..., Any]] = {}
    for path in NAMESPACES:
        ours, theirs = (
            operator.attrgetter(path)(root) if path else root for root in (sys.modules["nnops"], np)
        )
        for name in ours.__all__:
            function = vars(theirs).get(name)
            is_overridable = isinstance(function, np.ufunc | type(np.sum))
            if is_overridable and function is not getattr(ours, name):
                table[function] = getattr(ours, name)
    # Where the standard asks for another result than NumPy gives, a call of NumPy's name gets NumPy's.
    pinv = table[np.linalg.pinv]
    return table | {
        np.clip: _clip,
        np.linalg.eig: _eig,
        np.linalg.eigvals: _eigvals,
        np.linalg.pinv: lambda a, **options: pinv(a, **(options or {"rcond": 1e-15})),
    }


def _on_copies(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call NumPy on host copies, and copy back each one that it has changed, so that any way to write works."""
    arrays = {id(x): x for x in arrays_in((args, kwargs))}
    originals = {key: np.asarray(x) for key, x in arrays.items() if x._device is not CPU}
    copies = {
        key: originals[key].copy("K") if key in originals else np.asarray(x) for key, x in arrays.items()
    }
    for key in originals:
        copies[key].flags.writeable = is_writable(arrays[key]._tensor)
    given = _by_name(function, args, kwargs)
    # An array that is handed in to be written is also what the call returns.
    targets = arrays_in(args[:1] if given.get("copy") is False else given.get("out"))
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


def _on_device(ours: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Call our function, or return NotImplemented if it refuses. NumPy then takes the call, or raises its own error."""
    try:
        # The default is for what `linspace` and its kin make.
        with default_device(device_of(list(arrays_in((args, kwargs))))):
            return ours(*args, **kwargs)
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        if isinstance(error, TwoDevicesError):
            raise
        return NotImplemented


def call_ufunc(ufunc: Any, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outs = kwargs.get("out", (None,))
    if not all(value is None or type(value) is Array or is_operand(value) for value in (*inputs, *outs)):
        return NotImplemented
    if is_on_host(*arrays_in((inputs, kwargs))):
        return by_numpy(getattr(ufunc, method), inputs, kwargs)
    ours = counterparts().get(ufunc)
    ours = ours if method == "__call__" else getattr(ours, method, None)
    # Where NumPy has scalars, such as a norm, we have 0-d arrays. Its own arrays are updated in place by those.
    has_operand = any(x.ndim or type(outs[0]) is not np.ndarray for x in arrays_in(inputs))
    if ours is not None and has_operand and len(outs) == 1:
        # NumPy hands its scalars to a comparison as 0-d arrays.
        operands = [x[()] if type(x) is np.ndarray and not x.ndim else x for x in inputs]
        keywords = {
            key: value for key, value in kwargs.items() if key not in ("out", "dtype") or value is not None
        }
        if outs[0] is not None:
            keywords["out"] = outs[0]
        if ufunc.signature:  # the standard's `matmul` and `vecdot` have no `out`
            ours = functools.partial(_storing, ours)
        if (result := _on_device(ours, operands, keywords)) is not NotImplemented:
            return result
    return _on_copies(getattr(ufunc, method), inputs, kwargs)


def _storing(function: Callable[..., Array], *args: Any, out: Array | None = None, **kwargs: Any) -> Array:
    return stored(function(*args, **kwargs), out)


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
    arrays = list(arrays_in((args, kwargs)))
    if not arrays or not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if is_on_host(*arrays):
        return by_numpy(function, args, kwargs)
    if (ours := counterparts().get(function)) is not None:
        positional, named = _translated(function, args, kwargs)
        # With only `out` on the device, the work is the host's.
        has_operand = any(True for _ in arrays_in((positional, named | {"out": None})))
        if has_operand and (result := _on_device(ours, positional, named)) is not NotImplemented:
            return result
    return _on_copies(function, args, kwargs)


_signature = functools.cache(inspect.signature)


def _translated(theirs: Any, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """Required arguments by position and the rest by name, without those that only repeat NumPy's defaults."""
    try:
        signature = _signature(theirs)
    except ValueError:  # older NumPy has none for its C functions
        return args, kwargs
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for name, value in signature.bind(*args, **kwargs).arguments.items():
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += value
        elif parameter.kind is parameter.VAR_KEYWORD:
            named |= value
        elif parameter.default is parameter.empty or parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(value)
        elif value is not parameter.default:
            named[name] = value
    return positional, named
