// From contiguous OHWI weights to (points, filters, channels), with both padded to whole quads by zeros.

KERNEL winograd_weights(__global sum_t *restrict points, __global const sum_t *restrict w, const Sizes p) {
    uint filter = get_global_id(0);
    if (filter >= p.items) return;
    const uint channel = split_off(&filter, p.padded_channels), channels = p.group_channels.value;
    const bool is_real = filter < p.filters && channel < channels;

    sum_t rows[TAPS_DOWN][POINTS_ACROSS];
    UNROLLED(row, TAPS_DOWN) {
        sum_t taps[TAPS_ACROSS];
        UNROLLED(k, TAPS_ACROSS) taps[k] = is_real ? w[filter * p.depth + (row * TAPS_ACROSS + k) * channels + channel] : 0;
        TRANSFORM(sum_t, POINTS_ACROSS, TAPS_ACROSS, WEIGHTS_ACROSS, rows[row][i], taps[k]);
    }
    points += get_global_id(0);
    UNROLLED(column, POINTS_ACROSS)
        TRANSFORM(sum_t, POINTS_DOWN, TAPS_DOWN, WEIGHTS_DOWN, points[(i * POINTS_ACROSS + column) * p.items], rows[k][column]);
}
