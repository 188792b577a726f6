// A scatter that combines. The first update for each place applies them all, in the order of their `links`. A work-item
// has RUN columns, p.lanes apart.

COMBINE

#define FOR_RUN UNROLLED(i, RUN) if (column + i * p.lanes.value < p.width)

KERNEL accumulate(__global value_t *x, __global const value_t *updates, __global const long *places,
                  __global const Link *links, const Sizes p) {
    uint update = get_global_id(0);
    const uint column = split_off(&update, p.lanes);
    if (update >= p.updates) return;
    const long place = places[p.places_offset + update];
    if (!links[update].is_first) return;

    x += p.x_offset + place * p.width + column;
    value_t totals[RUN];
    FOR_RUN totals[i] = x[i * p.lanes.value];
    for (; update != NONE; update = links[update].next) {  // as a do-while, rusticl 22 takes a turn too many
        __global const value_t *row = updates + (p.updates_offset + update * p.width + column);
        FOR_RUN totals[i] = combine(totals[i], row[i * p.lanes.value]);
    }
    FOR_RUN x[i * p.lanes.value] = totals[i];
}
