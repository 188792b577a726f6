// Reads or writes `array` through index arrays. So that the last of several writes to one element always wins,
// a scatter takes three launches: CLEAR resets `owners` at the places that it touches, CLAIM leaves the highest ordinal
// there, and in SCATTER only that owner writes. An item is WIDTH neighbouring elements, and steps are counted in items.

#define AT(stream) (int)STREAM(p.walk, at, stream, i)
#define FOR_RUN UNROLLED(i, RUN) if (IN_BOUNDS(p.walk, at, i))
#define ARRAY 2
#define VALUES 3
#define ORDINAL 4
enum { GATHER, CLEAR, CLAIM, SCATTER };

#define FOLLOW(k) {                                                                                    \
    const int index = clamped_index(index##k[p.index##k##_offset + AT(ORDINAL + 1 + k)], p.extent##k); \
    position += index * p.step##k;                                                                     \
    place = place * p.extent##k + index;                                                               \
}

KERNEL indexed(__global item_t *array, __global item_t *values, __global int *owners, INDICES, const Sizes p) {
    if (get_global_id(0) >= p.walk.units) return;
    uint at[STREAMS] = {0};
    LOCATE(p.walk, get_global_id(0), at);

    // Each step is taken for the whole run, so that its loads are in flight together.
    int positions[RUN], places[RUN];
    FOR_RUN {
        int position = p.array_offset / WIDTH + AT(ARRAY), place = 0;
        FOLLOW_ALL
        positions[i] = position, places[i] = place;
    }
    item_t items[RUN];
    if (p.mode == GATHER) {
        FOR_RUN items[i] = array[positions[i]];
        FOR_RUN values[p.values_offset / WIDTH + AT(VALUES)] = items[i];
    } else if (p.mode == SCATTER) {
        int owner[RUN];
        FOR_RUN owner[i] = owners[places[i]], items[i] = values[p.values_offset / WIDTH + AT(VALUES)];
        FOR_RUN if (owner[i] == AT(ORDINAL)) array[positions[i]] = items[i];
    } else if (p.mode == CLEAR) {
        FOR_RUN owners[places[i]] = 0;
    } else FOR_RUN atomic_max(owners + places[i], AT(ORDINAL));
}
