// A work-group makes a tile of one plane's outputs, ACROSS items wide. Each item makes RUN neighbours along a row.
//
// The taps are taken in pieces of at most TAP_ROWS by TAP_COLUMNS. For each, the group stages the piece and the patch of
// input under it in local memory. An item slides a ring of RUN registers along the patch, so that one load serves RUN
// products. RUN is odd, so neighbouring items read from different banks.

#define DOWN (GROUP / ACROSS)
#define TILE_WIDTH (ACROSS * RUN)
#define PITCH (TILE_WIDTH + TAP_COLUMNS - 1)

INLINE void add_row(value_t *sums, __local const value_t *samples, __local const value_t *taps, int count) {
    value_t ring[RUN];
    UNROLLED(i, RUN - 1) ring[i] = samples[i];
    for (int first = 0; first < count; first += RUN)
        UNROLLED(k, RUN) if (first + k < count) {
            const value_t tap = taps[first + k];
            ring[(k + RUN - 1) % RUN] = samples[first + k + RUN - 1];
            UNROLLED(i, RUN) sums[i] += tap * ring[(k + i) % RUN];
        }
}

KERNEL correlate(__global value_t *restrict y, __global const value_t *restrict x, __global const value_t *restrict w,
                 const Sizes p) {
    __local value_t patch[(DOWN + TAP_ROWS - 1) * PITCH], taps[TAP_ROWS * TAP_COLUMNS];
    const int item = get_local_id(0), across = item % ACROSS, down = item / ACROSS;
    uint volume = get_group_id(0);
    const int left = split_off(&volume, p.tiles_across) * TILE_WIDTH, top = split_off(&volume, p.tiles_down) * DOWN;
    const int plane = split_off(&volume, p.out_depth);
    value_t sums[RUN];
    UNROLLED(i, RUN) sums[i] = 0;

    for (uint piece = 0; piece < p.pieces; piece++) {
        uint tap_plane = piece;
        const int tap_column = split_off(&tap_plane, p.pieces_across) * TAP_COLUMNS;
        const int tap_row = split_off(&tap_plane, p.pieces_down) * TAP_ROWS;
        const int rows = min(TAP_ROWS, p.tap_rows - tap_row), columns = min(TAP_COLUMNS, p.tap_columns - tap_column);
        const int z = plane + (int)tap_plane - p.front;
        for (int row = down; row < DOWN + rows - 1; row += DOWN) {
            const int i = top + tap_row + row - p.top, first = left + tap_column - p.left;
            const bool has_row = (uint)z < p.depth && (uint)i < p.height;
            const int start = p.x_offset + ((volume * p.depth + z) * p.height + i) * p.width + first;
            UNROLLED(turn, (PITCH + ACROSS - 1) / ACROSS) {
                const int j = turn * ACROSS + across;
                if (j < TILE_WIDTH + columns - 1)
                    patch[row * PITCH + j] = has_row && (uint)(first + j) < p.width ? x[start + j] : 0;
            }
        }
        for (int row = down; row < rows; row += DOWN)
            for (int j = across; j < columns; j += ACROSS)
                taps[row * TAP_COLUMNS + j] = w[p.w_offset + (int)tap_plane * p.w_plane + (tap_row + row) * p.w_row +
                                                (tap_column + j) * p.w_column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int row = 0; row < rows; row++)
            add_row(sums, patch + (down + row) * PITCH + across * RUN, taps + row * TAP_COLUMNS, columns);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // Through the patch, so that neighbouring items store neighbouring outputs.
    UNROLLED(i, RUN) patch[down * PITCH + across * RUN + i] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    const int start = p.y_offset + ((volume * p.out_depth.value + plane) * p.out_height + top + down) * p.out_width + left;
    UNROLLED(turn, RUN) {
        const int j = turn * ACROSS + across;
        if (top + down < p.out_height && left + j < p.out_width) y[start + j] = patch[down * PITCH + j];
    }
}
