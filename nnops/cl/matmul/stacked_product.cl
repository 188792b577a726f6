// A stack of matrix products, on operands of any strides. While a group multiplies one slice of its tile's operands,
// the next is on its way from global memory. Sums are folded into totals now and then, to keep long ones accurate.

#define COLUMNS (4 * ACROSS * QUADS)
#define FOLD_TERMS 4096

#ifdef WEIGHT_AT  // b is quantized, and is read through the macros of its header
#define LOAD_b(index) WEIGHT_AT((index) - p.b_offset)
#define LOAD_a(index) a[index]
#undef LOAD
#define LOAD(source, index) LOAD_##source(index)
#else
#define WEIGHT_PARAMETERS __global const item_t *restrict b
#endif

KERNEL stacked_product(__global item_t *restrict y, __global const item_t *restrict a, WEIGHT_PARAMETERS,
                       const Sizes p) {
    __local value4 left[TERMS * SLICE_QUADS(ROWS)], right[TERMS * SLICE_QUADS(COLUMNS)];
    const uint item = get_local_id(0) % GROUP, across = item % ACROSS, down = item / ACROSS;
    uint matrix = get_group_id(0), at[OPERANDS] = {p.y_offset, p.a_offset, p.b_offset};
    const uint column = split_off(&matrix, p.strips) * COLUMNS, row = split_off(&matrix, p.bands) * ROWS;
    LOCATE(p.stack, matrix, at);
    const uint a_start = at[1] + row * p.a_row, b_start = at[2] + column * p.b_column;

    value4 sums[ITEM_ROWS][QUADS], totals[ITEM_ROWS][QUADS];
    UNROLLED(i, ITEM_ROWS) UNROLLED(j, QUADS) sums[i][j] = totals[i][j] = 0;
    value_t next_a[LOADS(ROWS)] = {0}, next_b[LOADS(COLUMNS)] = {0};
#define FETCH_BOTH(first)                                                                                    \
    FETCH(next_a, ROWS, A_BY_TERMS, a, a_start + (first) * p.a_column, p.rows - row, p.a_row,                \
          p.depth - (first), p.a_column);                                                                    \
    FETCH(next_b, COLUMNS, B_BY_TERMS, b, b_start + (first) * p.b_row, p.columns - column, p.b_column,       \
          p.depth - (first), p.b_row)

    FETCH_BOTH(0);
    uint first = 0;
    do {
        barrier(CLK_LOCAL_MEM_FENCE);
        PUT(left, next_a, ROWS, A_BY_TERMS);
        PUT(right, next_b, COLUMNS, B_BY_TERMS);
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH_BOTH(first + TERMS);
        MULTIPLY(sums, left, right, QUADS);
        if (IS_DEEP && (first + TERMS) % FOLD_TERMS == 0)
            UNROLLED(i, ITEM_ROWS) UNROLLED(j, QUADS) totals[i][j] += sums[i][j], sums[i][j] = 0;
    } while ((first += TERMS) < p.depth);

    UNROLLED(i, ITEM_ROWS) UNROLLED(j, QUADS) UNROLLED(lane, 4) {
        const uint own_row = row + OWN_ROW(i), own_column = column + 4 * OWN_QUAD(j) + lane;
        const value_t sum = LANE(sums[i][j], lane) + (IS_DEEP ? LANE(totals[i][j], lane) : 0);
        if (own_row < p.rows && own_column < p.columns) STORE(at[0] + own_row * p.y_row + own_column, sum);
    }
}
