"""The array class. Its methods are thin: the work is in the chapters' functions."""

import math
import operator
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from nnops._core.arguments import Ints
from nnops._core.dtypes import DType
from nnops._core.errors import named
from nnops._core.operand import Shape
from nnops._core.tensor import HostArray, Tensor, is_placeholder
from nnops._runtime.devices import CPU, Device, DeviceLike
from nnops._runtime.dispatch import download

# An Array, a NumPy array, another library's array on the host, a nested list or a scalar.
ArrayLike: TypeAlias = Any


class Array:
    """A strided n-dimensional array on one device. Make one with `asarray`, `zeros` and their kin.

    Basic indexing, transposes and, where possible, reshapes give views that share its memory.

    Examples
    --------
    >>> x = nn.asarray([[1.0, 2.0], [3.0, 4.0]], dtype=nn.float32)
    >>> x.T[0] * 2
    Array([2., 6.], dtype=float32, device='cpu')
    """

    __slots__ = ("__weakref__", "_device", "_tensor")
    _device: Device
    _tensor: Tensor
    __array_ufunc__ = None

    def __init__(self) -> None:
        raise TypeError("make an Array with nn.asarray, nn.zeros or another creation function")

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self._tensor.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> DType:
        """The NumPy dtype of the elements."""
        return self._tensor.dtype  # type: ignore[no-any-return]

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
    def T(self) -> "Array":
        """A view with the axes reversed."""
        return manipulation.permute_dims(self, tuple(reversed(range(self.ndim))))

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> "Array":
        """Return a copy on `device`, or the array itself if it is there already."""
        if stream is not None:
            raise ValueError("to_device: each device has one queue, so stream must be None")
        return creation.asarray(self, device=Device(device))

    def astype(self, dtype: Any, *, copy: bool = True) -> "Array":
        """See `nnops.astype`."""
        return creation.astype(self, dtype, copy=copy)

    def reshape(self, *shape: Ints) -> "Array":
        """See `nnops.reshape`. The shape may be one tuple or several integers."""
        return manipulation.reshape(self, shape[0] if len(shape) == 1 else shape)  # type: ignore[arg-type]

    def sum(self, axis: Ints | None = None, dtype: Any = None, *, keepdims: bool = False) -> "Array":
        """See `nnops.sum`."""
        return statistics.sum(self, axis=axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Ints | None = None, *, keepdims: bool = False) -> "Array":
        """See `nnops.mean`."""
        return statistics.mean(self, axis=axis, keepdims=keepdims)

    def max(self, axis: Ints | None = None, *, keepdims: bool = False) -> "Array":
        """See `nnops.max`."""
        return statistics.max(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Ints | None = None, *, keepdims: bool = False) -> "Array":
        """See `nnops.min`."""
        return statistics.min(self, axis=axis, keepdims=keepdims)

    def item(self) -> Any:
        """Return the only element as a Python scalar."""
        if self.size != 1:
            raise ValueError(f"only an array of one element is a scalar, and this has shape {self.shape}")
        return np.asarray(self).item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False and self._device is not CPU:
            raise ValueError(f"an array on {self._device} can't reach NumPy without a copy")
        values = download(self._device, self._tensor).view()
        return np.array(values, dtype, copy=copy if self._device is CPU else None)

    def __repr__(self) -> str:
        known = not is_placeholder(self._tensor)
        text = np.array2string(np.asarray(self), separator=", ", prefix="Array(") if known else "..."
        shape = (
            "" if known and 0 < self.size <= np.get_printoptions()["threshold"] else f", shape={self.shape}"
        )
        return f"Array({text}{shape}, dtype={self.dtype}, device='{self._device}')"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: Any) -> "Array":
        return indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        indexing.setitem(self, key, value)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only an integer array with no axes is an index, not {self.dtype} {self.shape}")
        return operator.index(self.item())

    def __neg__(self) -> "Array":
        return elementwise.negative(self)

    def __add__(self, other: ArrayLike) -> "Array":
        return elementwise.add(self, other)

    def __radd__(self, other: ArrayLike) -> "Array":
        return elementwise.add(other, self)

    @named
    def __iadd__(self, other: ArrayLike) -> "Array":
        return operands.update("add", self, other)

    def __sub__(self, other: ArrayLike) -> "Array":
        return elementwise.subtract(self, other)

    def __rsub__(self, other: ArrayLike) -> "Array":
        return elementwise.subtract(other, self)

    @named
    def __isub__(self, other: ArrayLike) -> "Array":
        return operands.update("subtract", self, other)

    def __mul__(self, other: ArrayLike) -> "Array":
        return elementwise.multiply(self, other)

    def __rmul__(self, other: ArrayLike) -> "Array":
        return elementwise.multiply(other, self)

    @named
    def __imul__(self, other: ArrayLike) -> "Array":
        return operands.update("multiply", self, other)

    def __truediv__(self, other: ArrayLike) -> "Array":
        return elementwise.divide(self, other)

    def __rtruediv__(self, other: ArrayLike) -> "Array":
        return elementwise.divide(other, self)

    @named
    def __itruediv__(self, other: ArrayLike) -> "Array":
        return operands.update("divide", self, other)


def wrap(device: Device, tensor: Tensor) -> Array:
    array = object.__new__(Array)
    array._device, array._tensor = device, tensor
    return array


from nnops._api import creation, elementwise, indexing, manipulation, operands, statistics  # noqa: E402
