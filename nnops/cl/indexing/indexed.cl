// Reads or writes `array` through index arrays. So that the last of several writes to one element always wins,
// a scatter takes three launches: CLEAR resets `owners` at the places that it touches, CLAIM leaves the highest ordinal
// there, and in SCATTER only that owner writes.

#define AT(stream) (int)STREAM(p.walk, at, stream, i)
#define ARRAY 2
#define VALUES 3
#define ORDINAL 4
enum { GATHER, CLEAR, CLAIM, SCATTER };

// Indices are checked beforehand. Clamping them too keeps the kernel inside its buffers whatever happens.
#define FOLLOW(k) {                                                                     \
    const long given = index##k[p.index##k##_offset + AT(ORDINAL + 1 + k)];             \
    const int index = clamp(given < 0 ? given + p.extent##k : given, 0l, p.extent##k - 1l); \
    position += index * p.step##k;                                                      \
    place = place * p.extent##k + index;                                                \
}

KERNEL indexed(__global item_t *array, __global item_t *values, __global int *owners, INDICES, const Sizes p) {
    if (get_global_id(0) >= p.walk.units) return;
    uint at[STREAMS] = {0};
    LOCATE(p.walk, get_global_id(0), at);
    UNROLLED(i, RUN) if (IN_BOUNDS(p.walk, at, i)) {
        int position = p.array_offset + AT(ARRAY), place = 0;
        FOLLOW_ALL
        if (p.mode == GATHER) values[p.values_offset + AT(VALUES)] = array[position];
        else if (p.mode == CLEAR) owners[place] = 0;
        else if (p.mode == CLAIM) atomic_max(owners + place, AT(ORDINAL));
        else if (owners[place] == AT(ORDINAL)) array[position] = values[p.values_offset + AT(VALUES)];
    }
}
