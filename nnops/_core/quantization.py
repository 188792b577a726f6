"""How integers stand for real numbers, and the formulas that go between them, for maps and fused epilogues."""

from typing import Any

import numpy as np

from nnops._base import arguments
from nnops._base.dtypes import DType, as_dtype, extremes, float32, float64, int8, int16, int32, int64, uint8
from nnops._base.errors import DTypeError, ShapeError, UnsupportedError, named, require_known_format
from nnops._base.operand import Shape, ceil_div
from nnops._base.tensor import HostArray
from nnops._core.expression import Expr, Term, apply, constant, where

PICKLE_FORMAT = 2

_DTYPES = (int8, uint8, int16)
_SATURATING_BITS = 17  # a magnitude of 2**17 saturates every quantized dtype, whatever its zero point
_MAX_SHIFT = 75
_MAX_PLAIN_SHIFT = 44  # up to this shift, total * multiplier fits in 63 bits unless the result saturates


class Quantization:
    """How integers stand for real numbers: ``real = scale * (value - zero_point)``.

    Parameters
    ----------
    scale : float or sequence of float
        Positive, and within float32's normal range. With `axis`, one for each channel.
    zero_point : int or sequence of int
        The value that stands for zero, which the dtype must hold.
    dtype : {int8, uint8, int16}
        Of the values.
    axis : int, optional
        The axis of the channels. By default one scale and zero point serve the whole array.
    block : int, optional
        With it, each run of so many values along `axis` has its own scale. `scale` then has the values' shape, but
        for that axis, which counts the blocks. So does `zero_point`, unless it is one number. `linear` takes such
        weights with a float input.
    bits : {4, 8}, optional
        With 4, values run from -8 to 7 in int8, and from 0 to 15 in uint8.

    Examples
    --------
    >>> nn.Quantization(0.5, 128, dtype=nn.uint8)
    Quantization(0.5, 128, dtype=uint8)
    >>> nn.Quantization([0.5, 0.25], axis=0).zero_point
    array([0, 0], dtype=int32)
    >>> nn.Quantization(np.ones((8, 2)), axis=1, block=32, bits=4).block  # for weights of shape (8, 64)
    32
    """

    __slots__ = ("_axis", "_bits", "_block", "_dtype", "_key", "_scales", "_zero_points")

    @named
    def __init__(
        self,
        scale: Any,
        zero_point: Any = 0,
        *,
        dtype: Any = int8,
        axis: int | None = None,
        block: int | None = None,
        bits: int | None = None,
    ) -> None:
        self._dtype = as_dtype(dtype)
        if self._dtype not in _DTYPES:
            raise DTypeError(f"dtype must be int8, uint8 or int16, got {self._dtype}")
        self._axis = None if axis is None else arguments.integer("axis", axis)
        self._block = None if block is None else arguments.integer("block", block, minimum=1)
        self._bits = None if bits is None else arguments.integer("bits", bits)
        if bits is not None and (self._bits not in (4, 8) or self._dtype == int16):
            raise ValueError(f"bits must be 4 or 8, with int8 or uint8, got {bits} with {self._dtype}")
        limits, is_blocked = np.finfo(float32), block is not None
        scales = _numbers("scale", scale, "fiu", float(limits.tiny), float(limits.max), is_blocked)
        zero_points = _numbers("zero_point", zero_point, "iu", *value_range(self), is_blocked)
        shape = (_blocks if is_blocked else _channels)(scales, zero_points, self._axis)
        stored = [np.full(shape, x, kind).tobytes() for x, kind in ((scales, float64), (zero_points, int32))]
        # Arrays that view bytes can never be written.
        self._scales = np.frombuffer(stored[0], float64).reshape(shape)
        self._zero_points = np.frombuffer(stored[1], int32).reshape(shape)
        self._key = *stored, shape, self._block, value_range(self), self._axis

    @property
    def scale(self) -> Any:
        """A float, or with an axis a read-only NumPy array."""
        return float(self._scales[0]) if self._axis is None else self._scales

    @property
    def zero_point(self) -> Any:
        """An int, or with an axis a read-only NumPy array."""
        return int(self._zero_points[0]) if self._axis is None else self._zero_points

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def axis(self) -> int | None:
        return self._axis

    @property
    def block(self) -> int | None:
        return self._block

    @property
    def bits(self) -> int | None:
        return self._bits

    def _rare_keywords(self) -> dict[str, int]:
        return {name: n for name, n in (("block", self._block), ("bits", self._bits)) if n is not None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        more = "".join(f", {name}={n}" for name, n in self._rare_keywords().items())
        if self._axis is None:
            return f"Quantization({self.scale}, {self.zero_point}, dtype={self._dtype}{more})"
        scales, zero_points = (
            np.array2string(values, separator=", ", threshold=6)
            for values in (self._scales, self._zero_points)
        )
        return f"Quantization({scales}, {zero_points}, dtype={self._dtype}, axis={self._axis}{more})"

    def __getstate__(self) -> dict[str, Any]:
        scale, zero_point = (x if self._block else x.tolist() for x in (self._scales, self._zero_points))
        state = dict(scale=scale, zero_point=zero_point, dtype=self._dtype.name, axis=self._axis)
        # Format 1 has neither blocks nor bits, and no key "format".
        return state | rare | {"format": PICKLE_FORMAT} if (rare := self._rare_keywords()) else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("quantization", keywords := {"format": 1} | state, PICKLE_FORMAT)
        del keywords["format"]
        Quantization.__init__(self, **keywords)


def _numbers(name: str, value: Any, kinds: str, lowest: float, highest: float, any_shape: bool) -> HostArray:
    numbers = np.asarray(value)
    if (numbers.ndim > 1 and not any_shape) or (numbers.size and numbers.dtype.kind not in kinds):
        wanted = "a real number" if "f" in kinds else "an integer"
        raise ValueError(f"{name} takes {wanted} or a sequence of them, got {value!r}")
    wide = numbers.astype(np.float64)
    outside = wide[~((wide >= lowest) & (wide <= highest))]
    if outside.size:
        raise ValueError(f"{name} must be from {lowest:g} to {highest:g}, got {outside[0]:g}")
    return wide


def _channels(scales: HostArray, zero_points: HostArray, axis: int | None) -> Shape:
    count = scales.size if zero_points.size == 1 else zero_points.size
    if scales.size not in (1, count):
        raise ShapeError(f"there are {scales.size} scales but {zero_points.size} zero points")
    if axis is None and count != 1:
        raise ValueError(f"parameters for {count} channels need an axis, such as axis=0")
    return (count,)


def _blocks(scales: HostArray, zero_points: HostArray, axis: int | None) -> Shape:
    if axis is None:
        raise ValueError("blocks need an axis to run along, which is axis=1 for the weights of linear")
    if not scales.ndim or zero_points.shape not in ((), scales.shape):
        raise ShapeError(
            f"each block needs a scale, and a zero point unless one serves all, but those have shapes {scales.shape} "
            f"and {zero_points.shape}"
        )
    return scales.shape


def value_range(quant: Quantization) -> tuple[float, float]:
    if quant.bits == 4:
        return (-8, 7) if quant.dtype == int8 else (0, 15)
    return extremes(quant.dtype)


def require_unblocked(name: str, quant: Quantization | None) -> None:
    if quant is not None and quant.block is not None:
        raise UnsupportedError(
            f"{name} is quantized in blocks, which only the weights of linear may be. Pass it through nn.dequantize."
        )


def as_quantization(name: str, value: object) -> Quantization:
    if not isinstance(value, Quantization):
        raise ValueError(f"{name} must be a Quantization, got {value!r}")
    return value


def per_tensor(name: str, value: object) -> Quantization:
    """The quantization of `name`, for an operator that has no use for one per channel."""
    require_unblocked(name, quant := as_quantization(name, value))
    if quant.axis is not None:
        raise UnsupportedError(
            f"{name} must be quantized per tensor, but has parameters along axis {quant.axis}"
        )
    return quant


def agree(a: Quantization, b: Quantization, ndim: int) -> bool:
    """Whether both mean the same for an array of `ndim` axes, from whichever end they count theirs."""
    if a.axis is None or b.axis is None:
        return a == b
    return a._key[:-1] == b._key[:-1] and b.axis - a.axis in (0, ndim if a.axis < 0 else -ndim)


def stored_as(quant: Quantization, dtype: DType) -> Quantization:
    """For bytes that are stored as `dtype`. Those of the other sign move by 128, and widened ones stay as they are."""
    if dtype.itemsize > 1 or dtype == quant.dtype:
        return quant
    return Quantization(quant.scale, quant.zero_point + (128 if dtype == uint8 else -128), dtype=dtype)


def parameter_shape(quant: Quantization, shape: Shape) -> Shape:
    """Check that `quant` fits an array, and return the shape in which its parameters broadcast against it."""
    if quant.axis is None:
        return ()
    require_unblocked("the array", quant)
    axis, count = arguments.axis_index(quant.axis, len(shape)), len(quant.scale)
    if count not in (1, shape[axis]):
        raise ShapeError(
            f"there are {count} scales, but axis {quant.axis} of shape {shape} has size {shape[axis]}"
        )
    return (count,) + (1,) * (len(shape) - 1 - axis)


def require_fitting(quant: Quantization, shape: Shape) -> None:
    if quant.block is None or quant.axis is None:
        parameter_shape(quant, shape)
        return
    axis = arguments.axis_index(quant.axis, len(shape))
    if quant.scale.shape != (
        blocks := (*shape[:axis], ceil_div(shape[axis], quant.block), *shape[axis + 1 :])
    ):
        raise ShapeError(
            f"blocks of {quant.block} along axis {quant.axis} of shape {shape} take scales of shape {blocks}, "
            f"got {quant.scale.shape}"
        )


def require_quantizes(quant: object, shape: Shape, dtype: DType) -> None:
    quant = as_quantization("quant", quant)
    if dtype != quant.dtype:
        raise DTypeError(f"the values have dtype {dtype}, but their quantization has dtype {quant.dtype}")
    require_fitting(quant, shape)


def saturated(x: Expr, dtype: DType) -> Expr:
    lowest, highest = (constant(bound, x.dtype) for bound in extremes(dtype))
    return apply("minimum", apply("maximum", x, lowest), highest).astype(dtype)


def quantized(x: Expr, scale: Expr, zero_point: Expr) -> Expr:
    """In the dtype of `zero_point`, dividing in that of `scale`. NaN becomes the zero point."""
    steps = apply("rint", x.astype(scale.dtype) / scale)
    return saturated(
        where(apply("isnan", steps), 0, steps) + zero_point.astype(scale.dtype), zero_point.dtype
    )


def dequantized(values: Expr, scale: Expr, zero_point: Expr) -> Expr:
    return (values.astype(scale.dtype) - zero_point.astype(scale.dtype)) * scale


def fixed_point(ratio: Any) -> tuple[HostArray, HostArray]:
    """The 31-bit multipliers and the shifts, both int32, for which ``multiplier / 2**shift`` is nearest `ratio`."""
    ratio = np.minimum(ratio, 2.0**_SATURATING_BITS)
    shift = np.minimum(31 - np.frexp(ratio)[1], _MAX_SHIFT)
    shift = shift - (np.rint(np.ldexp(ratio, shift)) == 2**31)
    return np.asarray(np.rint(np.ldexp(ratio, shift)), int32), np.asarray(shift, int32)


def shifted_half_to_even(x: Expr, shift: Expr) -> Expr:
    """``x / 2**shift``, rounded, for an int64 below 2**62 and a shift from 1 to 63."""
    shift = shift.astype(int64)
    is_odd = apply("bitwise_and", apply("right_shift", x, shift), 1)
    return apply("right_shift", x + (apply("left_shift", 1, shift - 1) - 1) + is_odd, shift)


def requantized(total: Expr, multiplier: Expr, shift: Expr, zero_point: Expr) -> Expr:
    """``total * multiplier / 2**shift``, rounded once, in the dtype of `zero_point`. Totals are within 2**62."""
    multiplier, shift = multiplier.astype(int64), shift.astype(int64)
    if np.can_cast(total.dtype, int32):
        steps = shifted_half_to_even(total.astype(int64) * multiplier, apply("minimum", shift, 63))
    else:
        steps = shifted_half_to_even(*_wide_product(total, multiplier, shift))
    return saturated(steps + zero_point.astype(int64), zero_point.dtype)


def _wide_product(total: Expr, multiplier: Expr, shift: Expr) -> tuple[Expr, Expr]:
    """A product that fits in 63 bits and its shift, which round and saturate as those of an int64 would."""

    def low_bits(x: Expr, count: Term) -> Expr:
        return apply("bitwise_and", x, apply("left_shift", 1, count) - 1)

    bound = apply("left_shift", 1, shift + (_SATURATING_BITS - 30))
    total = apply("minimum", apply("maximum", total, -bound), bound)
    dropped = apply("maximum", shift - _MAX_PLAIN_SHIFT, 0)
    low = low_bits(total, dropped) * multiplier
    product = apply("right_shift", total, dropped) * multiplier + apply("right_shift", low, dropped)
    is_inexact = apply("minimum", low_bits(low, dropped), 1)  # dropped bits rule out a tie
    return apply("bitwise_or", product, is_inexact), shift - dropped
