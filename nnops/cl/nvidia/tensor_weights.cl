// Packs contiguous OHWI weights as the stages hold them: (panels, slices, PARTS, TILE_FILTERS) rows, padded by zeros.
// Where groups have merged, a filter has weights only for the `p.own_channels` of its own. The bias comes last.

KERNEL tensor_weights(__global uint4 *restrict parts, __global const bits_t *restrict w,
                      __global const uchar *restrict bias, const uint bias_bytes, const Sizes p) {
    if (get_global_id(0) >= p.chunks) return;
    for (uint i = get_global_id(0); i < bias_bytes; i += p.chunks) ((__global uchar *)(parts + p.bias_start))[i] = bias[i];

    const uint chunk = get_global_id(0) % 8, row = get_global_id(0) / 8 % TILE_FILTERS;
    const uint block = get_global_id(0) / 8 / TILE_FILTERS;
    uint group = block;
    const uint first_term = (split_off(&group, p.slices) * 8 + chunk) * CHUNK;
    const uint in_group = split_off(&group, p.group_panels) * TILE_FILTERS + filter_in_row(row);
    const uint filter = group * p.group_filters + in_group, first_channel = quotient(in_group, p.own_filters) * p.own_channels;

    uint words[4] = {0};
    UNROLLED(k, CHUNK) {
        uint tap = first_term + k;
        const uint channel = split_off(&tap, p.group_channels) - first_channel;
        if (in_group < p.group_filters && tap < p.taps && channel < p.own_channels)
            put_element(words, k, w[(filter * p.taps + tap) * p.own_channels + channel]);
    }
    parts += block * (WEIGHTS_BYTES / 16) + CHUNK_AT(row, chunk) / 16;
#if SPLITS
    uint rests[4];
    UNROLLED(k, 4) {
        const float whole = as_float(words[k]), high = as_float(NEAREST_TF32(words[k]));
        words[k] = as_uint(high), rests[k] = PAIRS_RESTS ? two_bfloats(whole, whole - high) : as_uint(whole - high);
    }
    parts[TILE_FILTERS * 8] = vload4(0, rests);
#endif
    parts[0] = vload4(0, words);
}
