// A work-group holds p.teams teams of p.lanes work-items. They take turns, p.near items at a time, so that
// neighbouring work-items can read neighbouring elements whichever way the teams' data lies.

typedef struct { uint team, lane; } Seat;

// Not INLINE: Oclgrind can't run a function that returns a struct once it has been forced inline.
static inline Seat take_seat(const Sizes p) {
    uint item = get_local_id(0);
    const uint low = split_off(&item, p.near), team = split_off(&item, p.teams);
    return (Seat){team, item * p.near.value + low};
}

// Combines the values of each team, through one local slot per work-item, and gives every member the result.
#define SHARE(slots, seat, mine, combine) do {                                              \
    const uint here = get_local_id(0);                                                      \
    slots[here] = mine;                                                                     \
    barrier(CLK_LOCAL_MEM_FENCE);                                                           \
    for (uint width = p.lanes / 2; width > 0; width /= 2) {                                 \
        const uint other = here + (width < p.near.value ? width : width * p.teams.value);   \
        if (seat.lane < width) slots[here] = combine(slots[here], slots[other]);            \
        barrier(CLK_LOCAL_MEM_FENCE);                                                       \
    }                                                                                       \
    mine = slots[seat.team * p.near.value];                                                 \
} while (0)
