// The order of sorting and searching: ascending, with NaN last, and complex numbers by real part first.

#if IS_COMPLEX
INLINE int nan_rank(value_t z) { return 2 * (z.x != z.x) + (z.y != z.y); }

INLINE bool precedes(value_t a, value_t b) {
    if (nan_rank(a) != nan_rank(b)) return nan_rank(a) < nan_rank(b);
    return a.x < b.x || (!(a.x > b.x) && a.y < b.y);
}
#else
INLINE bool precedes(value_t a, value_t b) { return a < b || (b != b && a == a); }
#endif

// How many of `count` sorted keys go before `value`.
INLINE uint rank_among(__global const key_t *keys, int step, uint count, value_t value, bool after_equals) {
    uint low = 0, high = count;
    while (low < high) {
        const uint middle = (low + high) / 2;
        const value_t key = LOAD(keys, (int)middle * step);
        if (after_equals ? !precedes(value, key) : precedes(key, value)) low = middle + 1;
        else high = middle;
    }
    return low;
}
