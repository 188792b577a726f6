// One pass of a stable merge sort of rows. Each element finds its own place among those of the run beside it.

KERNEL merge(__global key_t *merged, __global long *merged_indices, __global const key_t *keys,
             __global const long *indices, const uint width, const Sizes p) {
    const uint here = get_global_id(0);
    if (here >= p.size) return;
    uint row = here;
    const uint column = split_off(&row, p.length), start = row * p.length.value;
    const uint own = column & -width, other = own ^ width;
    const uint count = other < p.length.value ? min(width, p.length.value - other) : 0;
    const value_t value = LOAD(keys, here);
    const uint place = start + min(own, other) + column - own + rank_among(keys + start + other, 1, count, value, other < own);
    STORE(merged, place, value);
    if (p.has_indices) merged_indices[place] = width == 1 ? column : indices[here];
}
