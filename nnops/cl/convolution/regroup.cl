// Puts pixels together from runs of other arrays' channels. Sizes count items, each of WIDTH neighbouring elements.

#define TAKE(k) \
    if (column - p.start##k < (uint)p.length##k) item = x##k[p.x##k##_offset / WIDTH + row * p.step##k + column - p.start##k];

KERNEL regroup(__global item_t *y, RUNS, __global const int *rows, const Sizes p) {
    uint row = get_global_id(0);
    if (row >= p.items) return;
    const uint column = split_off(&row, p.columns);
    if (p.picks_rows) row = rows[p.rows_offset + row];
    item_t item = 0;
    TAKE_ALL
    y[p.y_offset / WIDTH + get_global_id(0)] = item;
}
