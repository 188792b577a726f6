"""`ArraySpec`: an array without its data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.host import host_view, is_foreign_array
from nnops._base.arguments import Ints, as_shape
from nnops._base.dtypes import DType, as_dtype, float32
from nnops._base.errors import ShapeError, named
from nnops._base.operand import Shape, contiguous
from nnops._base.tensor import new_placeholder
from nnops._core.quantization import Quantization, as_quantization, require_quantizes
from nnops._interop.lazy import dask_array_in
from nnops._interop.quantized import QuantizedArray, with_quant
from nnops._runtime.devices import CPU, Device, DeviceLike, chosen_device, require_dtype
from nnops._runtime.recording import recording


@dataclass(frozen=True, init=False, repr=False)
class ArraySpec:
    """A shape, a dtype and a device, which stand in for a contiguous array in `infer`, `validate` and `explain`.

    With `quant`, it stands in for a `QuantizedArray`. The dtype is by default that of `quant`, or else float32.
    In a model's spec, an axis of any size is None, and the whole shape is None if the number of axes is unknown.
    Such a spec only describes: `infer` and the others refuse it.

    Examples
    --------
    >>> nn.ArraySpec((1, 224, 224, 3), nn.float32)
    ArraySpec((1, 224, 224, 3), float32, device='cpu')
    """

    shape: Any  # a tuple of integers, except in a model's spec
    dtype: DType
    device: Device
    quant: Quantization | None

    @named
    def __init__(
        self,
        shape: Ints | Sequence[int | None] | None,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
        *,
        quant: Quantization | None = None,
    ) -> None:
        if dtype is None:
            dtype = float32 if quant is None else as_quantization("quant", quant).dtype
        home = chosen_device(device)
        vars(self).update(
            shape=_open_shape(shape), dtype=require_dtype(home, as_dtype(dtype)), device=home, quant=quant
        )
        if quant is not None and shape is not None:
            require_quantizes(quant, self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self._sizes() if self.shape is None else self.shape)

    @property
    def size(self) -> int:
        return math.prod(self._sizes())

    def _sizes(self) -> Shape:
        if self.shape is None or None in self.shape:
            raise ShapeError(f"{self} leaves sizes open. Make an ArraySpec that has a number for each axis.")
        return self.shape  # type: ignore[no-any-return]

    def _admits(self, shape: Shape) -> bool:
        if self.shape is None:
            return True
        return len(shape) == self.ndim and all(n in (None, m) for n, m in zip(self.shape, shape, strict=True))

    def __repr__(self) -> str:
        quant = "" if self.quant is None else f", quant={self.quant}"
        return f"ArraySpec({self.shape}, {self.dtype}, device='{self.device}'{quant})"


def _open_shape(shape: Any) -> tuple[int | None, ...] | None:
    if not isinstance(shape, tuple | list):
        return None if shape is None else as_shape(shape)
    sizes = as_shape([1 if n is None else n for n in shape] if any(n is None for n in shape) else shape)
    return tuple(None if n is None else size for n, size in zip(shape, sizes, strict=True))


class HostSpec(ArraySpec):
    """Stands in for a NumPy array, which is uploaded to the device of the other operands."""


def chunk_spec(lazy: Any, shape: Shape) -> ArraySpec:
    """The spec of a block of a Dask array."""
    if type(lazy._meta) is Array:
        return ArraySpec(shape, lazy.dtype, lazy._meta.device)
    return HostSpec(shape, lazy.dtype, CPU)


def stand_in(value: Any) -> Any:
    if (lazy := dask_array_in(value)) is not None:
        value = chunk_spec(lazy, lazy.shape)
    if not isinstance(value, ArraySpec):
        return value
    tensor = new_placeholder(value.device, contiguous(value._sizes(), value.dtype))
    array = wrap(value.device, tensor)
    if type(value) is HostSpec and (trace := recording.get()) is not None:
        trace.mark_host_array(tensor)
    return array if value.quant is None else with_quant(array, value.quant)


def spec_of(value: Any) -> Any:
    if type(value) is Array:
        return ArraySpec(value.shape, value.dtype, value.device)
    if isinstance(value, QuantizedArray):
        return ArraySpec(value.shape, value.dtype, value.device, quant=value.quant)
    if (lazy := dask_array_in(value)) is not None:
        return ArraySpec(lazy.shape, lazy.dtype, chunk_spec(lazy, ()).device)
    if is_foreign_array(value):
        view = host_view(value)
        return ArraySpec(view.shape, view.dtype, CPU)
    return value
