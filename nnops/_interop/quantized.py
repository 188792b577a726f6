"""Quantized arrays, and their way into and out of an operator."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._api.host import is_foreign_array
from nnops._api.joining import repeat
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, extremes, float32
from nnops._base.errors import DTypeError, UnsupportedError, named, require_known_format
from nnops._base.operand import Shape
from nnops._base.tensor import Tensor, View
from nnops._core.quantization import (
    Quantization,
    agree,
    as_quantization,
    parameter_shape,
    per_tensor,
    require_fitting,
    require_quantizes,
    require_unblocked,
    value_range,
)
from nnops._interop.call import Call, SameKind
from nnops._runtime.devices import Device, DeviceLike
from nnops._runtime.recording import recording, recording_to

PICKLE_FORMAT = 1


class QuantizedArray:
    """Integers that stand for real numbers, with the `Quantization` that says how.

    Parameters
    ----------
    values : array_like
        Of the dtype of `quant`. Memory is shared, as by `asarray`.
    quant : Quantization
        Per tensor, or with a scale for each channel of `values`.

    Examples
    --------
    >>> q = nn.QuantizedArray([-5, 15], nn.Quantization(0.5, -5))
    >>> nn.dequantize(q)
    Array([ 0., 10.], dtype=float32, device='cpu')
    """

    __slots__ = ("_quant", "_values")

    @named
    def __init__(self, values: ArrayLike, quant: Quantization) -> None:
        self._quant = as_quantization("quant", quant)
        if not is_foreign_array(values) and (numbers := np.asarray(values)).dtype.kind in "iu":
            lowest, highest = extremes(quant.dtype)
            if (outside := numbers[(numbers < lowest) | (numbers > highest)]).size:
                raise ValueError(f"{quant.dtype} holds values from {lowest} to {highest}, got {outside[0]}")
            values = asarray(values, dtype=quant.dtype)
        self._values = asarray(values)
        require_quantizes(quant, self.shape, self.dtype)
        if quant.bits == 4 and self.size and recording.get() is None:
            found, (lowest, highest) = (int(self._values.min()), int(self._values.max())), value_range(quant)
            if found[0] < lowest or found[1] > highest:
                raise ValueError(
                    f"4 bits hold values from {lowest} to {highest}, got {found[0]} to {found[1]}"
                )

    @property
    def values(self) -> Array:
        """The integers."""
        return self._values

    @property
    def quant(self) -> Quantization:
        return self._quant

    @property
    def shape(self) -> Shape:
        return self._values.shape

    @property
    def dtype(self) -> DType:
        """That of the integers."""
        return self._values.dtype

    @property
    def device(self) -> Device:
        return self._values.device

    @property
    def ndim(self) -> int:
        return self._values.ndim

    @property
    def size(self) -> int:
        return self._values.size

    def to_device(self, device: DeviceLike, /) -> QuantizedArray:
        """Return a copy on `device`, or the array itself if it is there already."""
        return (
            self if Device(device) is self.device else with_quant(self._values.to_device(device), self._quant)
        )

    @named
    def reshape(self, *shape: Any) -> QuantizedArray:
        """As `Array.reshape`, for an array that is quantized per tensor."""
        return with_quant(self._values.reshape(*shape), per_tensor("the array", self._quant))

    @named
    def __getitem__(self, key: Any, /) -> QuantizedArray:
        return with_quant(self._values[key], per_tensor("the array", self._quant))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NoReturn:
        """Any function that doesn't support quantized arrays tries this conversion, and so gets a clear error."""
        raise DTypeError(
            "a QuantizedArray is not taken here. Pass nn.dequantize(q) for its real numbers, or q.values for its "
            "integers."
        )

    def __repr__(self) -> str:
        return f"QuantizedArray({self._values!r}, {self._quant})"

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "values": self._values, "quant": self._quant}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("quantized array", state, PICKLE_FORMAT)
        self._values, self._quant = state["values"], state["quant"]


def with_quant(values: Array, quant: Quantization) -> QuantizedArray:
    """Make a QuantizedArray without the constructor's checks, from parts that are known to fit."""
    array = object.__new__(QuantizedArray)
    array._values, array._quant = values, quant
    return array


def quant_of(value: object) -> Quantization | None:
    return value._quant if isinstance(value, QuantizedArray) else None


def values_of(value: ArrayLike) -> ArrayLike:
    return value._values if isinstance(value, QuantizedArray) else value


def _require_quant(out: ArrayLike, wanted: Quantization | None) -> None:
    found = quant_of(out)
    if not (
        agree(out.quant, wanted, out.ndim) if isinstance(out, QuantizedArray) and wanted else found is wanted
    ):
        has, needs = (f"has {quant}" if quant else "is not quantized" for quant in (found, wanted))
        raise DTypeError(f"out {has}, but the result {needs}")


class QuantizedCall(Call):
    """A call whose required operands may be quantized. `tensors` holds their integers, and `quants` their parameters.

    The result is quantized by `out_quant`, or is a plain array if that is None. `out` must be the same. Only an
    operator that `converts` takes blocks, or gives 4 bits.
    """

    __slots__ = ("_given_out", "out_quant", "quants")

    def __init__(
        self,
        required: Sequence[ArrayLike],
        *optional: ArrayLike | None,
        out: ArrayLike | None = None,
        out_quant: Quantization | None = None,
        device: Device | None = None,
        converts: bool = False,
    ) -> None:
        self.quants: list[Quantization | None] = []
        values: list[ArrayLike] = []
        for value in required:
            if isinstance(value, QuantizedArray):
                require_unblocked("an operand", None if converts else value._quant)
                self.quants.append(value._quant)
                values.append(value._values)
            else:
                self.quants.append(None)
                values.append(value)
        self.out_quant, self._given_out = out_quant, out
        if out_quant is not None and not converts:
            require_unblocked("the result", as_quantization("out_quant", out_quant))
            if out_quant.bits == 4:
                raise UnsupportedError("only nn.quantize gives 4 bits. Pass an out_quant without bits.")
        if out is not None:
            _require_quant(out, out_quant)
            out = values_of(out)
        Call.__init__(self, values, *optional, out=out, device=device)

    def answer(self, result: View) -> SameKind:
        if self.out_quant is None:
            return Call.answer(self, result)
        return self._given_out or with_quant(wrap(self.device, result), self.out_quant)

    def parameters(self, quant: Quantization, shape: Shape, dtype: DType) -> tuple[Tensor, Tensor]:
        """The scale, as `dtype`, and the zero point, as operands of a map over an array of `shape`."""
        if quant.axis is None:
            return dtype.type(quant.scale), quant.dtype.type(quant.zero_point)
        if quant.block is None:
            scale, zero_point = _channels_on_device(self.device, quant, parameter_shape(quant, shape), dtype)
        else:
            require_fitting(quant, shape)
            parts = _on_device(self.device, quant, quant.scale.shape, dtype)
            scale, zero_point = (spread_blocks(x, quant.block, quant.axis, shape[quant.axis]) for x in parts)
        return scale._tensor, zero_point._tensor


def _on_device(device: Device, quant: Quantization, shape: Shape, dtype: DType) -> tuple[Array, Array]:
    with recording_to(None):  # they are constants, and outlive a trace
        scale = asarray(quant.scale.reshape(shape), dtype=dtype, device=device)
        return scale, asarray(quant.zero_point.reshape(shape), dtype=quant.dtype, device=device)


_channels_on_device = functools.lru_cache(maxsize=256)(_on_device)


def spread_blocks(parameters: Array, block: int, axis: int, size: int) -> Array:
    """One for each of the `size` values along the axis."""
    return repeat(parameters, min(block, size), axis=axis)[
        (*[slice(None)] * (axis % parameters.ndim), slice(size))
    ]


@functools.lru_cache(maxsize=16)  # they are large, and a layer or a trace keeps its own
def block_parameters(device: Device, quant: Quantization) -> tuple[Array, Array | int]:
    """The scales as float32, and the zero points, or the one that all blocks share."""
    scales, zero_points = _on_device(device, quant, quant.scale.shape, float32)
    shared = int(quant.zero_point.flat[0])
    return scales, shared if (quant.zero_point == shared).all() else zero_points
