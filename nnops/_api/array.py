"""The array class. Its methods only forward to the functions in this package's other modules."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Collection, Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops import _api
from nnops._api.flat import Flat
from nnops._api.operators import Operators
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, as_dtype
from nnops._base.errors import require_known_format
from nnops._base.forking import lazy_import
from nnops._base.operand import Shape
from nnops._base.options import Casting, CopyOrder, IndexMode, Order, Side, SortKind
from nnops._base.tensor import HostArray, View, is_placeholder
from nnops._runtime.devices import CPU, Device, DeviceLike
from nnops._runtime.host import download

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
PICKLE_FORMAT = 1
_NUMPY_PROTOCOLS = "nnops._interop.numpy_protocols"  # it imports this module, so it is loaded on first use


class Array(Operators):
    """A strided n-dimensional array on one device. Make one with `asarray`, `zeros` or another creation function.

    Basic indexing, transposes and, where possible, reshapes give views that share its memory. A method that has
    the name of a function does what that function does.

    Examples
    --------
    >>> x = nn.asarray([[1.0, 2.0], [3.0, 4.0]], dtype=nn.float32)
    >>> x.T[0] * 2
    Array([2., 6.], dtype=float32, device='cpu')
    """

    __slots__ = ("__weakref__", "_device", "_tensor")
    __array_priority__ = 0.0  # the same as ndarray's. Dask's products read it from every chunk
    _device: Device
    _tensor: View

    def __init__(self) -> None:
        raise TypeError("make an Array with nn.asarray, nn.zeros or another creation function")

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._tensor.shape

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._tensor.dtype

    @property
    def device(self) -> Device:
        """Where the elements are, and where operations on them run."""
        return self._device

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._tensor.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The number of elements times the size of one, in bytes."""
        return self.size * self.dtype.itemsize

    @property
    def itemsize(self) -> int:
        """The size of one element, in bytes."""
        return self.dtype.itemsize

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next, along each axis."""
        return self._tensor.strides

    @property
    def flat(self) -> Flat:
        """The elements in C order, to iterate over, index or assign to."""
        return Flat(self)

    def __sizeof__(self) -> int:
        """Counts the elements too, since Dask's workers manage their memory by this."""
        return object.__sizeof__(self) + self.nbytes

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return wrap(self._device, self._tensor.transpose(range(self._tensor.ndim)[::-1]))

    @property
    def mT(self) -> Array:
        """A view with the last two axes swapped."""
        return _api.linear_algebra.matrix_transpose(self)

    @property
    def real(self) -> Array:
        return _api.arithmetic.real(self)

    @real.setter
    def real(self, value: ArrayLike) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Array:
        return _api.arithmetic.imag(self)

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"a {self.dtype} array has no imaginary part to set")
        self.imag[...] = value

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Array:
        """Return a copy on `device`, or the array itself if it is there already."""
        if stream is not None:
            raise ValueError("to_device: each device has one queue, so stream must be None")
        return _api.creation.asarray(self, device=Device(device))

    def astype(
        self, dtype: DTypeLike, order: CopyOrder = "K", casting: Casting = "unsafe", *, copy: bool = True
    ) -> Array:
        """`order` is as for `asarray`, and `casting` says which casts are allowed, as in `numpy.can_cast`."""
        if casting != "unsafe":
            _api.operands.require_castable(self.dtype, as_dtype(dtype), casting)
        cast = _api.creation.astype(self, dtype, copy=copy)
        return cast if order == "K" else _api.creation.laid_out(cast, order)

    def copy(self, order: CopyOrder = "C") -> Array:
        """Return a contiguous copy on the same device."""
        return (
            _api.creation.copied(self, c_order=True) if order == "C" else _numpy_function("copy", self, order)
        )

    def reshape(self, *shape: Any, order: Order = "C", copy: bool | None = None) -> Array:
        """The shape may be one tuple, or several integers."""
        return _api.manipulation.reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)

    def transpose(self, *axes: Any) -> Array:
        """The axes may be one tuple, or several integers."""
        return _api.manipulation.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def squeeze(self, axis: Ints | None = None) -> Array:
        return _api.manipulation.squeeze(self, axis)

    def ravel(self, order: Order = "C") -> Array:
        """Return the elements along one axis, as a view if possible."""
        return _api.manipulation.reshape(self, -1, order)

    def flatten(self, order: Order = "C") -> Array:
        """Return a copy of the elements along one axis."""
        return _api.manipulation.reshape(self, -1, order, copy=True)

    def view(self, dtype: DTypeLike | None = None) -> Array:
        """Return a new array on the same memory, whose bytes may be read as another dtype."""
        if dtype is None or as_dtype(dtype) == self.dtype:
            return self[...]
        return _numpy_function("reinterpreted", self, as_dtype(dtype))

    def fill(self, value: ArrayLike) -> None:
        """Set every element to one value."""
        self[...] = value

    def sort(self, axis: int = -1, kind: SortKind | None = None) -> None:
        """Sort in place."""
        self[...] = _api.sorting.sort(self, axis, kind)

    def partition(self, kth: Ints, axis: int = -1) -> None:
        """Partition in place."""
        self[...] = _numpy_function("partition", self, kth, axis)

    def put(self, indices: ArrayLike, values: ArrayLike, mode: IndexMode = "raise") -> None:
        _numpy_function("put", self, indices, values, mode)

    def sum(
        self,
        axis: Ints | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        return _api.statistics.sum(self, axis, dtype, out, keepdims, **options)

    def prod(
        self,
        axis: Ints | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        return _api.statistics.prod(self, axis, dtype, out, keepdims, **options)

    def mean(
        self,
        axis: Ints | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        return _api.statistics.mean(self, axis, dtype, out, keepdims, **options)

    def std(
        self,
        axis: Ints | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        return _api.statistics.std(self, axis, dtype, out, ddof, keepdims, **options)

    def var(
        self,
        axis: Ints | None = None,
        dtype: DTypeLike | None = None,
        out: Array | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Array:
        return _api.statistics.var(self, axis, dtype, out, ddof, keepdims, **options)

    def max(
        self, axis: Ints | None = None, out: Array | None = None, keepdims: bool = False, **options: Any
    ) -> Array:
        return _api.statistics.max(self, axis, out, keepdims, **options)

    def min(
        self, axis: Ints | None = None, out: Array | None = None, keepdims: bool = False, **options: Any
    ) -> Array:
        return _api.statistics.min(self, axis, out, keepdims, **options)

    def all(
        self, axis: Ints | None = None, out: Array | None = None, keepdims: bool = False, **options: Any
    ) -> Array:
        return _api.utility.all(self, axis, out, keepdims, **options)

    def any(
        self, axis: Ints | None = None, out: Array | None = None, keepdims: bool = False, **options: Any
    ) -> Array:
        return _api.utility.any(self, axis, out, keepdims, **options)

    def argmax(self, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
        return _api.searching.argmax(self, axis, out, keepdims=keepdims)

    def argmin(self, axis: int | None = None, out: Array | None = None, *, keepdims: bool = False) -> Array:
        return _api.searching.argmin(self, axis, out, keepdims=keepdims)

    def cumsum(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
    ) -> Array:
        return _numpy_function("cumsum", self, axis, dtype, out)

    def cumprod(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: Array | None = None
    ) -> Array:
        return _numpy_function("cumprod", self, axis, dtype, out)

    def argsort(self, axis: int | None = -1, kind: SortKind | None = None, **options: Any) -> Array:
        return _api.sorting.argsort(self, axis, kind, **options)

    def argpartition(self, kth: Ints, axis: int | None = -1) -> Array:
        return _numpy_function("argpartition", self, kth, axis)

    def searchsorted(self, v: ArrayLike, side: Side = "left", sorter: ArrayLike | None = None) -> Array:
        return _api.searching.searchsorted(self, v, side, sorter)

    def nonzero(self) -> tuple[Array, ...]:
        return _api.searching.nonzero(self)

    def clip(
        self, min: ArrayLike | None = None, max: ArrayLike | None = None, out: Array | None = None
    ) -> Array:
        return _api.arithmetic.clip(self, min, max, out)

    def round(self, decimals: int = 0, out: Array | None = None) -> Array:
        return _api.arithmetic.round(self, decimals, out)

    def conj(self) -> Array:
        return _api.arithmetic.conj(self) if self.dtype.kind == "c" else self

    def conjugate(self) -> Array:
        return self.conj()

    def dot(self, b: ArrayLike, out: Array | None = None) -> Array:
        return _numpy_function("dot", self, b, out)

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Array:
        return _api.joining.repeat(self, repeats, axis)

    def take(
        self, indices: ArrayLike, axis: int | None = None, out: Array | None = None, mode: IndexMode = "raise"
    ) -> Array:
        return _api.indexing.take(self, indices, axis, out, mode)

    def choose(self, choices: Any, out: Array | None = None, mode: IndexMode = "raise") -> Array:
        return _numpy_function("choose", self, choices, out, mode)

    def compress(self, condition: ArrayLike, axis: int | None = None) -> Array:
        return _numpy_function("compress", condition, self, axis)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        return _numpy_function("swapaxes", self, axis1, axis2)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        return _numpy_function("diagonal", self, offset, axis1, axis2)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None) -> Array:
        return _numpy_function("trace", self, offset, axis1, axis2, dtype)

    def item(self, *index: Any) -> Any:
        """Return one element as a Python scalar: the only one, or that at a flat index or at an index for each axis."""
        if index:
            key = index[0] if len(index) == 1 else index
            return (self[key] if isinstance(key, tuple) else self.flat[key]).item()
        if self.size != 1:
            raise ValueError(f"only an array of one element is a scalar, and this has shape {self.shape}")
        return self.__array__().item()

    def tobytes(self, order: Order = "C") -> bytes:
        """Return a copy of the elements' bytes."""
        return self.__array__().tobytes(order)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python scalars."""
        return self.__array__().tolist()

    def __neg__(self) -> Array:
        return _api.arithmetic.negative(self)

    def __pos__(self) -> Array:
        return _api.arithmetic.positive(self)

    def __abs__(self) -> Array:
        return _api.arithmetic.abs(self)

    def __invert__(self) -> Array:
        return _api.logic.bitwise_invert(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: ArrayLike) -> bool:
        return bool(_api.utility.any(self == value))

    def __getitem__(self, key: Any, /) -> Array:
        return _api.indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: ArrayLike, /) -> None:
        _api.indexing.setitem(self, key, value)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    def __divmod__(self, other: ArrayLike) -> tuple[Array, Array]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Array, Array]:
        return other // self, other % self

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer array with no axes is an index, not {self.dtype} {self.shape}")
        return operator.index(self.item())

    def __repr__(self) -> str:
        known = not is_placeholder(self._tensor)
        text = np.array2string(self.__array__(), separator=", ", prefix="Array(") if known else "..."
        shape = (
            "" if known and 0 < self.size <= np.get_printoptions()["threshold"] else f", shape={self.shape}"
        )
        return f"Array({text}{shape}, dtype={self.dtype}, device='{self._device}')"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if not self.ndim else super().__format__(spec)

    def __copy__(self) -> Array:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Array:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "values": self.__array__(), "device": self._device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("array", state, PICKLE_FORMAT)
        values = state["values"]
        loaded = _api.creation.asarray(
            values, device=state["device"], copy=None if values.flags.writeable else True
        )
        self._device, self._tensor = loaded._device, loaded._tensor

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> HostArray:
        if copy is False and self._device is not CPU:
            raise ValueError(f"an array on {self._device} can't reach NumPy without a copy")
        values = download(self._device, self._tensor).view()
        return np.array(values, dtype, copy=copy if self._device is CPU else None)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(
                f"the array API's versions here are {', '.join(API_VERSIONS)}; got {api_version!r}"
            )
        return sys.modules["nnops"]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return lazy_import(_NUMPY_PROTOCOLS).call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], args: Any, kwargs: Any
    ) -> Any:
        return lazy_import(_NUMPY_PROTOCOLS).call_function(self, function, types, args, kwargs)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return _api.exchange.dlpack_capsule(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _api.exchange.dlpack_device(self._device)


def _numpy_function(name: str, *args: Any) -> Array:
    """Call one of the functions that only NumPy has. They are built on this package, and loaded on first use."""
    result: Array = getattr(lazy_import("nnops._numpy"), name)(*args)
    return result


def wrap(device: Device, tensor: View) -> Array:
    array = object.__new__(Array)
    array._device, array._tensor = device, tensor
    return array
