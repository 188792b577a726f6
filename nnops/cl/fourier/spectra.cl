// What both Fourier kernels need. Only forward transforms are computed: an inverse one conjugates its input and result.

INLINE point_t times(point_t a, point_t b) { return (point_t)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
INLINE point_t over_i(point_t z) { return (point_t)(z.y, -z.x); }
INLINE point_t conjugate(point_t z) { return (point_t)(z.x, -z.y); }

// A power of a root of unity, from a table for the exponent's low `bits` and, after it, one for the rest.
INLINE point_t root_power(__global const point_t *roots, uint bits, uint exponent) {
    return times(roots[exponent & ((1u << bits) - 1)], roots[(1u << bits) + (exponent >> bits)]);
}

// A real signal of 2h points is transformed as h complex ones. This turns points k and h - k of that spectrum into twice
// those of the signal's, and between conjugates it also does the reverse. `root` is the k-th power of the 2h-th root.
INLINE void untangle(point_t *low, point_t *high, point_t root) {
    const point_t even = *low + conjugate(*high), odd = times(over_i(root), *low - conjugate(*high));
    *low = even + odd;
    *high = conjugate(even - odd);
}
