// From the input to (patches of a band, points, channels). A work-item takes a quad of channels of one patch.

KERNEL winograd_input(__global sum4 *restrict points, __global const x_t *restrict x, const int first, const Sizes p) {
    uint index = get_global_id(0);
    if (index >= p.items) return;
    const uint block = split_off(&index, p.blocks);
    const Patch patch = patch_at(min(first + index, (uint)p.patches - 1), 0, p);  // the last band may overhang

    sum4 rows[POINTS_DOWN][POINTS_ACROSS], largest = 0;
    UNROLLED(row, POINTS_DOWN) {
        sum4 inputs[POINTS_ACROSS];
        UNROLLED(k, POINTS_ACROSS)
            inputs[k] = load_channels(x, patch, stepped(tap_offset(0, p), row, k, p), 4 * block, p.group_channels.value, p);
        UNROLLED(k, POINTS_ACROSS) largest = fmax(largest, fabs(inputs[k]));
        TRANSFORM(sum4, POINTS_ACROSS, POINTS_ACROSS, INPUT_ACROSS, rows[row][i], inputs[k]);
    }
    // An outlier's rounding error would swamp the whole patch. As an infinity, it has the patch computed again.
    if (any(largest >= OUTLIER)) rows[0][0] = INFINITY;
    UNROLLED(column, POINTS_ACROSS)
        TRANSFORM(sum4, POINTS_DOWN, POINTS_DOWN, INPUT_DOWN, POINT(i, column), rows[k][column]);
}
