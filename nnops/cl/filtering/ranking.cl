// A rank filter, with a work-item for each output.

INLINE key_t read_key(__global const x_t *x, __global const int *table, const Axes axes, const Place *place, int tap,
                      value_t cval) {
    value_t value;
    read_tap(&value, x, table, axes, place, tap, cval);
    return to_key(value);
}

// Each count also moves a bound to the nearest key that is there, which saves most of the steps.
INLINE key_t bisected(__global const x_t *x, __global const int *table, const Axes axes, const Place *place, int taps,
                      int rank, value_t cval) {
    key_t low = LAST_KEY, high = 0;
    for (int tap = 0; tap < taps; tap++) {
        const key_t key = read_key(x, table, axes, place, tap, cval);
        low = min(low, key), high = max(high, key);
    }
    while (low < high) {
        const key_t middle = to_key(from_key(low) / 2 + from_key(high) / 2);
        const key_t pivot = middle >= low && middle < high ? middle : hadd(low, high);
        key_t below = 0, above = LAST_KEY;
        int count = 0;
        for (int tap = 0; tap < taps; tap++) {
            const key_t key = read_key(x, table, axes, place, tap, cval);
            count += key <= pivot;
            below = key <= pivot ? max(below, key) : below;
            above = key <= pivot ? above : min(above, key);
        }
        if (count > rank) high = below;
        else low = above;
    }
    return low;
}

#define ORDER(i, j) { const key_t low = min(keys[i], keys[j]); keys[j] = max(keys[i], keys[j]); keys[i] = low; }
// A network sorts in registers, and serves any smaller window too.
#define SELECT_BY(network, capacity) {                                                                       \
        key_t keys[capacity];                                                                                \
        UNROLLED(i, capacity) keys[i] = i < p.taps ? read_key(x, table, p.axes, &place, i, cval) : LAST_KEY; \
        network                                                                                              \
        UNROLLED(i, capacity) result = i == p.rank ? keys[i] : result;                                       \
    }

KERNEL ranking(__global y_t *y, __global const x_t *x, __global const int *table, const value_t cval, const Sizes p) {
    y += p.y_offset, x += p.x_offset;
    Place place;
    if (!find_place(&place, get_global_id(0), p.axes)) return;
    key_t result = 0;
    if (p.taps <= SMALL) SELECT_BY(SMALL_NETWORK, SMALL)
    else if (p.taps <= LARGE) SELECT_BY(LARGE_NETWORK, LARGE)
    else UNSWITCHED(place, result = bisected(x, table, p.axes, &place, p.taps, p.rank, cval));
    STORE(place.index, from_key(result));
}
