// Indirect convolution. A work-item sums TILE_PIXELS x TILE_FILTERS outputs in registers.
// The weights are panels of (taps, channels, TILE_FILTERS).

#define row_t JOIN(sum_t, TILE_FILTERS)

#if IS_CPU  // the kernel is vectorised already. Intel's runtime would do that again across work-items, with gathers.
__attribute__((vec_type_hint(row_t)))
#endif
KERNEL indirect(__global y_t *restrict y, __global const x_t *restrict x, __global const row_t *restrict w,
                __global const y_t *restrict bias, __global const int *restrict table, RESIDUAL_PARAMETER const Sizes p) {
    uint tile = get_global_id(0);
    const uint panel = split_off(&tile, p.panels);
    if (tile >= p.tiles) return;
    uint group = panel;
    const int in_group = split_off(&group, p.group_panels) * TILE_FILTERS;
    const int channels = p.depth ? p.group_channels.value : 0;
    x += p.x_offset + (int)(group * channels * p.x_channel);
    w += (size_t)panel * p.depth;
    table += p.table_offset + (size_t)tile * p.taps * TILE_PIXELS;

    row_t sums[TILE_PIXELS];
    UNROLLED(i, TILE_PIXELS) sums[i] = 0;
    START_BLOCKS(row_t, sums);
    for (int tap = 0; tap < p.taps; tap++, table += TILE_PIXELS, w += channels) {
        int positions[TILE_PIXELS];
        bool any_padding = false;
        UNROLLED(i, TILE_PIXELS) any_padding |= (positions[i] = table[i]) == PADDING;
        if (any_padding) {
            for (int c = 0; c < channels; c++) {
                UNROLLED(i, TILE_PIXELS) if (positions[i] != PADDING) sums[i] += load_x(true, positions[i] + c * p.x_channel) * w[c];
                COUNT_TERMS(row_t, sums, 1);
            }
        } else {
            for (int c = 0; c < channels; c++) {
                UNROLLED(i, TILE_PIXELS) sums[i] += load_x(true, positions[i] + c * p.x_channel) * w[c];
                COUNT_TERMS(row_t, sums, 1);
            }
        }
    }
    ADD_BLOCKS(row_t, sums);

    sum_t results[TILE_PIXELS][TILE_FILTERS];
    UNROLLED(i, TILE_PIXELS) JOIN(vstore, TILE_FILTERS)(sums[i], 0, results[i]);
    const uint first_pixel = (p.first_tile + tile) * TILE_PIXELS;
    for (int quad = 0; quad < TILE_FILTERS / 4; quad++) {
        const int filter = group * p.group_filters + in_group + 4 * quad, count = p.group_filters - in_group - 4 * quad;
        const sum4 shift = load_bias(bias, filter, count, p);
        for (int i = 0; i < TILE_PIXELS && first_pixel + i < p.pixels; i++)
            store_quad(vload4(quad, results[i]) + shift, y, first_pixel + i, filter, count, p);
    }
}
