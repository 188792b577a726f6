"""Comparisons, tests, and logical and bitwise operations."""

from nnops._api.elementwise.ufuncs import binary_ufunc, unary_ufunc

equal = binary_ufunc("equal", "Return ``x1 == x2``.")
not_equal = binary_ufunc("not_equal", "Return ``x1 != x2``.")
less = binary_ufunc("less", "Return ``x1 < x2``.")
less_equal = binary_ufunc("less_equal", "Return ``x1 <= x2``.")
greater = binary_ufunc("greater", "Return ``x1 > x2``.")
greater_equal = binary_ufunc("greater_equal", "Return ``x1 >= x2``.")
isnan = unary_ufunc("isnan", "Say which elements are NaN.")
isinf = unary_ufunc("isinf", "Say which elements are infinite.")
isfinite = unary_ufunc("isfinite", "Say which elements are neither infinite nor NaN.")
signbit = unary_ufunc("signbit", "Say which elements have their sign bit set, as -0.0 has.")
logical_and = binary_ufunc("logical_and", "Say where both are non-zero.")
logical_or = binary_ufunc("logical_or", "Say where either is non-zero.")
logical_xor = binary_ufunc("logical_xor", "Say where just one is non-zero.")
logical_not = unary_ufunc("logical_not", "Say which elements are zero.")
bitwise_and = binary_ufunc("bitwise_and", "Return ``x1 & x2``.")
bitwise_or = binary_ufunc("bitwise_or", "Return ``x1 | x2``.")
bitwise_xor = binary_ufunc("bitwise_xor", "Return ``x1 ^ x2``.")
bitwise_invert = unary_ufunc("bitwise_invert", "Return ``~x``.", "invert")
bitwise_left_shift = binary_ufunc(
    "bitwise_left_shift", "Return ``x1 << x2``. A shift past the last bit gives zero.", "left_shift"
)
bitwise_right_shift = binary_ufunc(
    "bitwise_right_shift", "Return ``x1 >> x2``, which keeps the sign.", "right_shift"
)
