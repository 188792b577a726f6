// A scatter that combines. `order` sorts the updates by place, and the first for each place applies them all.

COMBINE

KERNEL accumulate(__global value_t *x, __global const value_t *updates, __global const long *places,
                  __global const long *order, const Sizes p) {
    uint rank = get_global_id(0);
    const uint column = split_off(&rank, p.width);
    if (rank >= p.updates) return;
    places += p.places_offset;
    const long place = places[order[rank]];
    if (rank > 0 && places[order[rank - 1]] == place) return;

    x += p.x_offset + place * p.width.value + column;
    value_t total = *x;
    for (; rank < p.updates && places[order[rank]] == place; rank++)
        total = combine(total, updates[p.updates_offset + order[rank] * p.width.value + column]);
    *x = total;
}
