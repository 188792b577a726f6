// Depthwise convolution. A work-item computes a quad of filters over a patch. It takes TAPS x TAPS taps at a time,
// which is one or a slice, and loads each input once for them. The weights are a matrix of (taps, filters).

#define ROWS_READ ((PATCH_ROWS - 1) * STRIDE + TAPS)
#define COLUMNS_READ ((PATCH_COLUMNS - 1) * STRIDE + TAPS)

KERNEL depthwise(__global y_t *restrict y, __global const x_t *restrict x, __global const sum4 *restrict w,
                 __global const y_t *restrict bias, RESIDUAL_PARAMETER const Sizes p) {
    uint index = get_global_id(0);
    if (index >= p.items) return;
    const uint block = split_off(&index, p.blocks), filter = 4 * block;
    const Patch patch = patch_at(index, 0, p);

    sum4 sums[PATCH_ROWS][PATCH_COLUMNS];
    UNROLLED(i, PATCH_ROWS) UNROLLED(j, PATCH_COLUMNS) sums[i][j] = 0;
    START_BLOCKS(sum4, sums);
    for (int tap = 0; tap < (TAPS > 1 && !IS_3D ? 1 : p.taps); tap += TAPS * TAPS) {
        const Point corner = tap_offset(tap, p);
        UNROLLED(row, ROWS_READ) {
            sum4 inputs[COLUMNS_READ];
            UNROLLED(column, COLUMNS_READ)
                inputs[column] = load_channels(x, patch, stepped(corner, row, column, p), filter, p.filters, p);
            UNROLLED(i, PATCH_ROWS) UNROLLED(across, TAPS) {
                const int down = row - i * STRIDE;
                if (down < 0 || down >= TAPS) continue;
                const sum4 weight = w[(tap + down * TAPS + across) * p.blocks.value + block];
                UNROLLED(j, PATCH_COLUMNS) sums[i][j] += inputs[j * STRIDE + across] * weight;
            }
        }
        COUNT_TERMS(sum4, sums, TAPS * TAPS);
    }
    ADD_BLOCKS(sum4, sums);

    const sum4 shift = load_bias(bias, filter, p.filters - filter, p);
    UNROLLED(i, PATCH_ROWS) UNROLLED(j, PATCH_COLUMNS)
        if (has_output(patch, i, j, p))
            store_quad(sums[i][j] + shift, y, output_pixel(patch, i, j, p), filter, p.filters - filter, p);
}
