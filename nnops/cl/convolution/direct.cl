// Direct convolution, for first layers and small groups. A work-item computes FILTERS filters over a patch of one row.
// It takes CHANNELS channels of TAPS taps of a row at a time, which is one or all, and loads each input once for them.
// The weights are a matrix of (depth, filters), with each group's filters padded to whole blocks.

#define COLUMNS_READ ((PATCH_COLUMNS - 1) * STRIDE + TAPS)
#define block_t JOIN(sum_t, FILTERS)

KERNEL direct(__global y_t *restrict y, __global const x_t *restrict x, __global const block_t *restrict w,
              __global const y_t *restrict bias, RESIDUAL_PARAMETER const Sizes p) {
    uint index = get_global_id(0);
    if (index >= p.items) return;
    const uint block = split_off(&index, p.blocks), channels = p.group_channels.value;
    uint group = block;
    const int in_group = split_off(&group, p.group_blocks) * FILTERS;
    const Patch patch = patch_at(index, group, p);

    block_t sums[PATCH_COLUMNS];
    UNROLLED(j, PATCH_COLUMNS) sums[j] = 0;
    START_BLOCKS(block_t, sums);
    for (uint tap = 0; tap < p.taps; tap += TAPS) {
        const Point corner = tap_offset(tap, p);
        for (uint channel = 0; channel < channels; channel += CHANNELS) {
            sum_t inputs[COLUMNS_READ][CHANNELS];
            UNROLLED(column, COLUMNS_READ) {
                const Point offset = stepped(corner, 0, column, p);
                const uint at = patch.origin.position + offset.position + channel * p.x_channel;
#if X_QUADS
                vstore4(load_x_quad(is_inside(patch.origin, offset, p), at), 0, inputs[column]);
#else
                UNROLLED(c, CHANNELS) inputs[column][c] = load_x(is_inside(patch.origin, offset, p), at + c * p.x_channel);
#endif
            }
            UNROLLED(across, TAPS) UNROLLED(c, CHANNELS) {
                const block_t weights = w[((tap + across) * channels + channel + c) * p.blocks.value + block];
                UNROLLED(j, PATCH_COLUMNS) sums[j] += inputs[j * STRIDE + across][c] * weights;
            }
            COUNT_TERMS(block_t, sums, TAPS * CHANNELS);
        }
    }
    ADD_BLOCKS(block_t, sums);

    sum_t results[PATCH_COLUMNS][FILTERS];
    UNROLLED(j, PATCH_COLUMNS) JOIN(vstore, FILTERS)(sums[j], 0, results[j]);
    UNROLLED(quad, FILTERS / 4) {
        const int filter = group * p.group_filters + in_group + 4 * quad, count = p.group_filters - in_group - 4 * quad;
        const sum4 shift = load_bias(bias, filter, count, p);
        UNROLLED(j, PATCH_COLUMNS)
            if (has_output(patch, 0, j, p))
                store_quad(vload4(quad, results[j]) + shift, y, output_pixel(patch, 0, j, p), filter, count, p);
    }
}
