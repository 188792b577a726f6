// A binary search for each of a dense array of values. The order is ascending, with NaN last, and complex numbers go by
// their real part first.

#if IS_COMPLEX
INLINE int nan_rank(value_t z) { return 2 * (z.x != z.x) + (z.y != z.y); }

INLINE bool precedes(value_t a, value_t b) {
    if (nan_rank(a) != nan_rank(b)) return nan_rank(a) < nan_rank(b);
    return a.x < b.x || (!(a.x > b.x) && a.y < b.y);
}
#else
INLINE bool precedes(value_t a, value_t b) { return a < b || (b != b && a == a); }
#endif

KERNEL search(__global long *y, __global const key_t *keys, __global const key_t *values, const Sizes p) {
    const uint here = get_global_id(0);
    if (here >= p.size) return;
    const value_t value = LOAD(values, p.values_offset + here);
    uint low = 0, high = p.length;
    while (low < high) {
        const uint middle = (low + high) / 2;
        const value_t key = LOAD(keys, p.keys_offset + (int)middle * p.step);
        if (p.after_equals ? !precedes(value, key) : precedes(key, value)) low = middle + 1;
        else high = middle;
    }
    y[p.y_offset + here] = low;
}
