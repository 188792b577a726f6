// A binary search for each of a dense array of values.

KERNEL search(__global long *y, __global const key_t *keys, __global const key_t *values, const Sizes p) {
    const uint here = get_global_id(0);
    if (here >= p.size) return;
    y[p.y_offset + here] = rank_among(keys + p.keys_offset, p.step, p.length, LOAD(values, here), p.after_equals);
}
