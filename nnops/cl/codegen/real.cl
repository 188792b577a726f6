// Real functions that OpenCL lacks, with NumPy's results. Included once for each `real` type that a program uses.

INLINE float NAMED(rounded_to_half)(real value) {
    ushort bits;
    vstore_half(value, 0, (half *)&bits);
    return vload_half(0, (half *)&bits);
}

// Takes the divisor's sign, where fmod takes the dividend's.
INLINE real NAMED(remainder)(real a, real b) {
    const real rest = fmod(a, b);
    return rest == 0 ? copysign((real)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// Consistent with the remainder, which floor(a / b) is not.
INLINE real NAMED(floor_divide)(real a, real b) {
    if (b == 0) return a / b;
    const real rest = fmod(a, b), whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (whole == 0) return copysign((real)0, a / b);
    return floor(whole) + (whole - floor(whole) > 0.5f);
}

INLINE real NAMED(logaddexp)(real a, real b) {
    if (a == b) return a + log((real)2);  // also when both are the same infinity
    return (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

INLINE real NAMED(clip)(real x, real low, real high) {
    x = x < low || isnan(low) ? low : x;
    return x > high || isnan(high) ? high : x;
}
