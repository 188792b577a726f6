// From products of (patches of a band, points, filters) to the result. A work-item takes a quad of filters of one patch.

KERNEL winograd_output(__global y_t *restrict y, __global const x_t *restrict x, __global const sum_t *restrict w,
                       __global const y_t *restrict bias, __global const sum4 *restrict points, RESIDUAL_PARAMETER
                       const int first, const Sizes p) {
    uint index = get_global_id(0);
    const uint block = split_off(&index, p.blocks);
    if (get_global_id(0) >= p.items || first + index >= p.patches) return;
    const int filter = 4 * block, count = p.filters - filter;
    const Patch patch = patch_at(first + index, 0, p);

    sum4 rows[POINTS_DOWN][PATCH_COLUMNS], sums[PATCH_ROWS][PATCH_COLUMNS];
    UNROLLED(row, POINTS_DOWN) {
        sum4 products[POINTS_ACROSS];
        UNROLLED(k, POINTS_ACROSS) products[k] = POINT(row, k);
        TRANSFORM(sum4, PATCH_COLUMNS, POINTS_ACROSS, OUTPUT_ACROSS, rows[row][i], products[k]);
    }
    UNROLLED(column, PATCH_COLUMNS) TRANSFORM(sum4, PATCH_ROWS, POINTS_DOWN, OUTPUT_DOWN, sums[i][column], rows[k][column]);

    sum4 total = 0;  // not 0 * sums[i][j], which Mesa's rusticl takes to be zero
    UNROLLED(i, PATCH_ROWS) UNROLLED(j, PATCH_COLUMNS) total += sums[i][j];
    if (is_finite(total)) {
        const sum4 shift = load_bias(bias, filter, count, p);
        UNROLLED(i, PATCH_ROWS) UNROLLED(j, PATCH_COLUMNS)
            if (has_output(patch, i, j, p)) store_quad(sums[i][j] + shift, y, output_pixel(patch, i, j, p), filter, count, p);
        return;
    }
    _Pragma("unroll 1") for (int at = 0; at < PATCH_ROWS * PATCH_COLUMNS; at++) {
        const int i = at / PATCH_COLUMNS, j = at % PATCH_COLUMNS;
        if (has_output(patch, i, j, p))
            store_plain_quad(y, x, w, bias, RESIDUAL output_pixel(patch, i, j, p), 0, filter, count, p);
    }
}
