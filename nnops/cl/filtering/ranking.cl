// A rank filter, with a work-item for each output.

INLINE key_t read_key(__global const x_t *x, __global const int *table, const Axes axes, const Place *place, int tap,
                      value_t cval) {
    value_t value;
    read_tap(&value, x, table, axes, place, tap, cval);
    return to_key(value);
}

#define ORDER(i, j) { const key_t low = min(keys[i], keys[j]); keys[j] = max(keys[i], keys[j]); keys[i] = low; }
// A network sorts in registers, and serves any smaller window too.
#define SELECT_BY(network, capacity) {                                                                    \
        key_t keys[capacity];                                                                             \
        UNROLLED(i, capacity) keys[i] = i < p.taps ? read_key(x, table, p.axes, &place, i, cval) : LAST_KEY; \
        network                                                                                           \
        UNROLLED(i, capacity) result = i == p.rank ? keys[i] : result;                                    \
    }

KERNEL ranking(__global y_t *y, __global const x_t *x, __global const int *table, const value_t cval, const Sizes p) {
    y += p.y_offset, x += p.x_offset;
    Place place;
    if (!find_place(&place, get_global_id(0), p.axes)) return;
    key_t result = 0;
    if (p.taps <= SMALL) SELECT_BY(SMALL_NETWORK, SMALL)
    else if (p.taps <= LARGE) SELECT_BY(LARGE_NETWORK, LARGE)
    else {
        // Bisection. Each count also moves a bound to the nearest key that is there, which saves most of the steps.
        key_t high = 0;
        result = LAST_KEY;
        for (int tap = 0; tap < p.taps; tap++) {
            const key_t key = read_key(x, table, p.axes, &place, tap, cval);
            result = min(result, key), high = max(high, key);
        }
        while (result < high) {
            const key_t middle = to_key(from_key(result) / 2 + from_key(high) / 2);
            const key_t pivot = middle >= result && middle < high ? middle : hadd(result, high);
            key_t below = 0, above = LAST_KEY;
            int count = 0;
            for (int tap = 0; tap < p.taps; tap++) {
                const key_t key = read_key(x, table, p.axes, &place, tap, cval);
                count += key <= pivot;
                below = key <= pivot ? max(below, key) : below;
                above = key <= pivot ? above : min(above, key);
            }
            if (count > p.rank) high = below;
            else result = above;
        }
    }
    STORE(place.index, from_key(result));
}
