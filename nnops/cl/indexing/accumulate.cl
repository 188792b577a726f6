// A scatter that combines. `order` sorts the updates by place, and the first for each place applies them all. A work-item
// has RUN columns, p.lanes apart. It may run before the indices' check has ended, so it skips a place out of range.

COMBINE

#define FOR_RUN UNROLLED(i, RUN) if (column + i * p.lanes.value < p.width)

KERNEL accumulate(__global value_t *x, __global const value_t *updates, __global const long *places,
                  __global const long *order, const Sizes p) {
    uint rank = get_global_id(0);
    const uint column = split_off(&rank, p.lanes);
    if (rank >= p.updates) return;
    places += p.places_offset;
    const long place = places[order[rank]], before = places[order[max(rank, 1u) - 1]];
    if ((rank > 0 && before == place) || (ulong)place >= (ulong)p.rows) return;

    x += p.x_offset + place * p.width + column;
    value_t totals[RUN];
    FOR_RUN totals[i] = x[i * p.lanes.value];
    for (; rank < p.updates && places[order[rank]] == place; rank++) {
        __global const value_t *update = updates + (p.updates_offset + order[rank] * p.width + column);
        FOR_RUN totals[i] = combine(totals[i], update[i * p.lanes.value]);
    }
    FOR_RUN x[i * p.lanes.value] = totals[i];
}
