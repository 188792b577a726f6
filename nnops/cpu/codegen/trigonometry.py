"""The circular functions and their inverses. docs/numerics.md states their accuracy."""

import math
from fractions import Fraction

import numpy as np

from nnops.cpu.codegen.series import (
    PI,
    format_of,
    has_sign_bit,
    in_c_library,
    in_parts,
    nearest_multiple,
    series,
    unless_hard,
)
from nnops.cpu.codegen.vectors import Value, select, target

_MAX_SQUARE = (1.01 * math.pi / 4) ** 2  # of a reduced angle, whose count of quarter turns may be just off
_TAN_EIGHTH = math.tan(math.pi / 8)


def _quarter_turns(x: Value) -> tuple[Value, Value, Value, Value]:
    """(sin r, cos r, n, is_hard) with x = n * pi / 2 + r. It is Cody and Waite's reduction, for all but huge angles."""
    bits = format_of(x).fraction_bits + 1
    if target().has_fused_multiply_add:
        parts, limit = in_parts(PI / 2, bits, bits, bits), 2.0 ** min(bits - 7, 40)
    else:  # each product but the last has to be exact
        parts, limit = in_parts(PI / 2, *[bits // 2] * 4, bits), 2.0 ** (bits // 2)
    (whole, turns), r = nearest_multiple(x, 2 / math.pi), x
    for part in parts:
        r = whole.times_plus(-part, r)
    z = r * r
    odd = series(z, lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + 3)), 0, _MAX_SQUARE, 0.25)
    even = series(z, lambda k: Fraction((-1) ** (k + 1), math.factorial(2 * k + 2)), 0, _MAX_SQUARE, 0.25)
    return (r * z).times_plus(odd, r), z.times_plus(even, 1), turns, x.call("fabs") > limit


def _with_sign_flipped(x: Value, bits: Value) -> Value:
    """Where the highest of `bits` is set."""
    return (x.view(bits.dtype) ^ bits & -(1 << 8 * bits.dtype.itemsize - 1)).view(x.dtype)


def _turned(sine: Value, cosine: Value, turns: Value) -> Value:
    """The sine of an angle, so many quarter turns later."""
    width = 8 * turns.dtype.itemsize
    return _with_sign_flipped(select((turns << width - 1) < 0, cosine, sine), turns << width - 2)


def sin(x: Value) -> Value:
    sine, cosine, turns, is_hard = _quarter_turns(x.call("fabs"))
    result = _with_sign_flipped(_turned(sine, cosine, turns), x.view(turns.dtype))
    return unless_hard(result, is_hard, in_c_library("sin"), x)


def cos(x: Value) -> Value:
    sine, cosine, turns, is_hard = _quarter_turns(x)
    return unless_hard(_turned(sine, cosine, turns + 1), is_hard, in_c_library("cos"), x)


def tan(x: Value) -> Value:
    sine, cosine, turns, is_hard = _quarter_turns(x.call("fabs"))
    parity = turns << 8 * turns.dtype.itemsize - 1
    ratio = select(parity < 0, cosine, sine) / select(parity < 0, sine, cosine)
    return unless_hard(
        _with_sign_flipped(ratio, parity ^ x.view(turns.dtype)), is_hard, in_c_library("tan"), x
    )


def _first_quadrant(rise: Value, run: Value) -> Value:
    """The angle of a point whose coordinates are not negative, and whose sum doesn't overflow."""
    is_steep = rise > run
    small, large = select(is_steep, run, rise), select(is_steep, rise, run)
    # Beyond pi / 8, the angle is measured from the diagonal.
    is_diagonal = small > large * _TAN_EIGHTH
    divisor = select(is_diagonal, small + large, select(large.equals(0), 1, large))
    t = select(is_diagonal, small - large, small) / divisor
    z = t * t
    odd = series(z, lambda k: Fraction((-1) ** (k + 1), 2 * k + 3), 0, 1.01 * _TAN_EIGHTH**2, 2)
    angle = (t * z).times_plus(odd, t) + select(is_diagonal, t.like(math.pi / 4), 0)
    return select(is_steep, t.like(math.pi / 2) - angle, angle)


def _upper_half(rise: Value, x: Value) -> Value:
    angle = _first_quadrant(rise, x.call("fabs"))
    return select(has_sign_bit(x), x.like(math.pi) - angle, angle)


def arctan2(y: Value, x: Value) -> Value:
    rise, limits = y.call("fabs"), np.finfo(x.dtype)
    reach = rise + x.call("fabs")
    is_hard = (reach > float(limits.max)) | (reach > 0) & (reach < float(limits.tiny) * 16)
    return unless_hard(_upper_half(rise, x).call("copysign", y), is_hard, in_c_library("atan2"), y, x)


def arctan(x: Value) -> Value:
    return _first_quadrant(x.call("fabs"), x.like(1)).call("copysign", x)


def _other_side(x: Value) -> Value:
    """sqrt(1 - x**2), without cancellation."""
    return ((x.like(1) - x) * (x + 1)).call("sqrt")


def arcsin(x: Value) -> Value:
    return _first_quadrant(x.call("fabs"), _other_side(x)).call("copysign", x)


def arccos(x: Value) -> Value:
    return _upper_half(_other_side(x), x)


def hypot(a: Value, b: Value) -> Value:
    """Scaled by a power of two where the squares would overflow or underflow."""
    a, b, bias = a.call("fabs"), b.call("fabs"), format_of(a).bias
    edge, shift, reach = 2.0 ** (bias // 3), 2.0 ** (bias * 3 // 4), a + b

    def factor(if_large: float) -> Value:
        return select(reach > edge, if_large, select(reach < 1 / edge, 1 / if_large, a.like(1)))

    x, y = a * factor(1 / shift), b * factor(1 / shift)
    length = x.times_plus(x, y * y).call("sqrt") * factor(shift)
    return select(a.equals(math.inf) | b.equals(math.inf), math.inf, length)


TRIGONOMETRY = (sin, cos, tan, arcsin, arccos, arctan, arctan2, hypot)
