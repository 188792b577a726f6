// Makes each element of attention's result from the summaries of its query's spans of keys. See attention.cl.

KERNEL merge_spans(__global item_t *y, __global const value_t *summaries, const value4 numbers, const Sizes p) {
    uint matrix = get_global_id(0), at[OPERANDS] = {p.y_offset};
    if (matrix >= p.size) return;
    const uint column = split_off(&matrix, p.columns), step = p.columns.value + 2;
    __global const value_t *sums = summaries + matrix * p.spans * step, *figures = sums + p.columns.value;
    const uint query = split_off(&matrix, p.queries);
    LOCATE(p.stack, matrix, at);

    value_t peak = LOWEST, total = 0, sum = 0;
    for (uint span = 0; span < p.spans; span++) peak = fmax(peak, figures[span * step]);
    for (uint span = 0; span < p.spans; span++) {
        const value_t shrinking = UNLESS_NAN(exp(figures[span * step] - peak));
        total += shrinking * figures[span * step + 1], sum += shrinking * sums[span * step + column];
    }
    STORE(at[0] + query * p.y_row + column * p.y_column, sum * gain(total, numbers));
}
