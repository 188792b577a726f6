"""`ArraySpec`: an array without its data."""

import math
from dataclasses import dataclass
from typing import Any

from nnops._api.array import Array, wrap
from nnops._api.host import host_view, is_foreign_array
from nnops._core.arguments import Ints, as_shape
from nnops._core.dtypes import DType, as_dtype, float32
from nnops._core.errors import named
from nnops._core.operand import Shape, contiguous
from nnops._core.quantization import Quantization, as_quantization, require_quantizes
from nnops._core.tensor import Strided
from nnops._interop.quantized import QuantizedArray, with_quant
from nnops._runtime.devices import CPU, Device, DeviceLike, chosen_device, require_dtype


@dataclass(frozen=True, init=False, repr=False)
class ArraySpec:
    """A shape, a dtype and a device, which stand in for a contiguous array in `infer`, `validate` and `explain`.

    With `quant`, it stands in for a `QuantizedArray`. The dtype is by default that of `quant`, or else float32.

    Examples
    --------
    >>> nn.ArraySpec((1, 224, 224, 3), nn.float32)
    ArraySpec((1, 224, 224, 3), float32, device='cpu')
    """

    shape: Shape
    dtype: DType
    device: Device
    quant: Quantization | None

    @named
    def __init__(
        self,
        shape: Ints,
        dtype: Any = None,
        device: DeviceLike | None = None,
        *,
        quant: Quantization | None = None,
    ) -> None:
        if dtype is None:
            dtype = float32 if quant is None else as_quantization("quant", quant).dtype
        home = chosen_device(device)
        vars(self).update(
            shape=as_shape(shape), dtype=require_dtype(home, as_dtype(dtype)), device=home, quant=quant
        )
        if quant is not None:
            require_quantizes(quant, self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        quant = "" if self.quant is None else f", quant={self.quant}"
        return f"ArraySpec({self.shape}, {self.dtype}, device='{self.device}'{quant})"


def stand_in(value: Any) -> Any:
    if not isinstance(value, ArraySpec):
        return value
    array = wrap(value.device, Strided(None, contiguous(value.shape, value.dtype)))
    return array if value.quant is None else with_quant(array, value.quant)


def spec_of(value: Any) -> Any:
    if type(value) is Array:
        return ArraySpec(value.shape, value.dtype, value.device)
    if isinstance(value, QuantizedArray):
        return ArraySpec(value.shape, value.dtype, value.device, quant=value.quant)
    if is_foreign_array(value):
        view = host_view(value)
        return ArraySpec(view.shape, view.dtype, CPU)
    return value
