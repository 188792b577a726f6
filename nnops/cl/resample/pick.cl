// A work-item copies one position of RUN images, which share the search for its source.

INLINE uint source(__global const int *table, uint index, uint before, uint kept) {
    return index - before < kept ? index - before : table[index < before ? index : index - kept];
}

#define SOURCE(axis) \
    source(table + p.axis##_table, split_off(&rest, p.axis##_out), p.axis##_before, p.axis##_kept)

KERNEL pick(__global item_t *y, __global const item_t *x, __global const int *table, const Sizes p) {
    uint image = get_global_id(0);
    if (image >= p.units) return;
    const uint position = split_off(&image, p.y_image);
    image *= RUN;

    uint rest = position;
    const uint channel = split_off(&rest, p.channels), column = SOURCE(columns), row = SOURCE(rows);
    const uint from = ((SOURCE(depth) * p.rows_size + row) * p.columns_size + column) * p.channels.value + channel;
    item_t run[RUN];
    UNROLLED(i, RUN) if (image + i < p.images) run[i] = x[p.x_offset + (image + i) * p.x_image + from];
    UNROLLED(i, RUN) if (image + i < p.images) y[p.y_offset + (image + i) * p.y_image.value + position] = run[i];
}
