// A stack of matrix products in float16 on tensor cores. Slices of TERMS terms stream through a ring of stages. There
// each operand lies as it does in global memory, by terms or not, and the instructions transpose it if they must.

#define LEFT_PANELS ((Panels){0, A_BY_TERMS ? ROWS : TERMS, 0, (A_BY_TERMS ? TERMS : ROWS) / 8})
#define RIGHT_PANELS ((Panels){2 * ROWS * TERMS, B_BY_TERMS ? COLUMNS : TERMS, 0, (B_BY_TERMS ? TERMS : COLUMNS) / 8})
#define STAGE_BYTES (2 * (ROWS + COLUMNS) * TERMS)

// `m` has a line of terms in each row.
INLINE void copy_slice(Stage stage, Panels panels, Matrix m, int first_term, bool is_by_terms) {
    const Matrix transposed = {m.start, m.columns, m.rows, m.column_step, m.row_step, m.is_gathered};
    start_copy(stage, panels, is_by_terms ? from(m, 0, first_term) : from(transposed, first_term, 0));
}

INLINE void fetch_slice(Stage stage, Matrix left, Matrix right, int first_term) {
    if (first_term < left.columns) {
        copy_slice(stage, LEFT_PANELS, left, first_term, A_BY_TERMS);
        copy_slice(stage, RIGHT_PANELS, right, first_term, B_BY_TERMS);
    }
    end_copies();
}

KERNEL tensor_product(__global bits_t *y, __global bits_t *a, __global bits_t *b, const Sizes p) {
    __local uint4 memory[STAGES * STAGE_BYTES / 16] __attribute__((aligned(1024)));
#define STAGE(slot) stage_at(memory, (slot) * STAGE_BYTES)
    leave_registers_for(GROUPS_AT_ONCE);
    uint matrix = get_group_id(0), at[OPERANDS] = {p.y_offset, p.a_offset, p.b_offset};
    const int column = split_off(&matrix, p.strips) * COLUMNS, row = split_off(&matrix, p.bands) * ROWS;
    LOCATE(p.stack, matrix, at);
    const Matrix left = {a + (at[1] + row * p.a_row), p.rows - row, p.depth, p.a_row, p.a_column, A_GATHERS};
    const Matrix right = {b + (at[2] + column * p.b_column), p.columns - column, p.depth, p.b_column, p.b_row, B_GATHERS};
    UNROLLED(slot, STAGES - 1) fetch_slice(STAGE(slot), left, right, slot * TERMS);

    Block sums[RESULT_BLOCKS] = {{0}};
    int term = 0, slot = 0;
    _Pragma("unroll 1") do {
        await_copies(STAGES - 2);
        publish_copies();
        barrier(CLK_LOCAL_MEM_FENCE);
        Step steps[TERMS / 16];
        UNROLLED(step, TERMS / 16) load_left(steps[step], STAGE(slot), LEFT_PANELS, 16 * step, !A_BY_TERMS);
        start_blocks(sums, RESULT_BLOCKS, steps, TERMS / 16, STAGE(slot), RIGHT_PANELS, !B_BY_TERMS, true);
        fetch_slice(STAGE(slot ? slot - 1 : STAGES - 1), left, right, term + (STAGES - 1) * TERMS);
        finish_blocks(sums, RESULT_BLOCKS);
        if (++slot == STAGES) slot = 0;
    } while ((term += TERMS) < p.depth);

    const Matrix results = {y + at[0], p.rows, p.columns, p.y_row, 1, Y_GATHERS};
    UNROLLED(r, 2) store_row(from(results, row, column), r, sums);
}
