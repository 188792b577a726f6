// Packs contiguous OHWI weights as the stages hold them: (panels, slices, PARTS, TILE_FILTERS) rows, padded by zeros.
// With SPLITS, the parts are what TF32 holds of a weight, and the rest.

KERNEL tensor_weights(__global uint4 *restrict parts, __global const bits_t *restrict w, const Sizes p) {
    if (get_global_id(0) >= p.chunks) return;
    const uint chunk = get_global_id(0) % 8, row = get_global_id(0) / 8 % TILE_FILTERS;
    const uint block = get_global_id(0) / 8 / TILE_FILTERS;
    uint group = block;
    const uint first_term = (split_off(&group, p.slices) * 8 + chunk) * CHUNK;
    const uint in_group = split_off(&group, p.group_panels) * TILE_FILTERS + filter_in_row(row);

    uint words[4] = {0};
    UNROLLED(k, CHUNK)
        if (in_group < p.group_filters && first_term + k < p.depth)
            put_element(words, k, w[(group * p.group_filters + in_group) * p.depth + first_term + k]);
    const uint4 whole = vload4(0, words), high = SPLITS ? NEAREST_TF32(whole) : whole;
    parts += block * (WEIGHTS_BYTES / 16) + CHUNK_AT(row, chunk) / 16;
    parts[0] = high;
    if (SPLITS) parts[TILE_FILTERS * 8] = as_uint4(as_float4(whole) - as_float4(high));
}
