// A reduction group is the p.lanes work-items that reduce one output together. A work-group holds p.outputs of them.
// p.near lanes of a group have consecutive ids, and then come as many of the next group. The plan chooses p.near so
// that neighbouring work-items read neighbouring elements, whether an output's elements lie along memory or across it.

typedef struct { uint output, lane; } Member;

// Not INLINE: Oclgrind can't run a function that returns a struct once it has been forced inline.
static inline Member this_member(const Sizes p) {
    uint item = get_local_id(0);
    const uint low = split_off(&item, p.near), output = split_off(&item, p.outputs);
    return (Member){output, item * p.near.value + low};
}

// Combines `mine` over each reduction group in a tree, through one local slot per work-item. Every member gets the result.
#define ALL_REDUCE(slots, member, mine, combine) do {                                       \
    const uint here = get_local_id(0);                                                      \
    slots[here] = mine;                                                                     \
    barrier(CLK_LOCAL_MEM_FENCE);                                                           \
    for (uint width = p.lanes / 2; width > 0; width /= 2) {                                 \
        const uint other = here + (width < p.near.value ? width : width * p.outputs.value); \
        if (member.lane < width) slots[here] = combine(slots[here], slots[other]);          \
        barrier(CLK_LOCAL_MEM_FENCE);                                                       \
    }                                                                                       \
    mine = slots[member.output * p.near.value];                                             \
} while (0)

// The same for a plain number, in at most 256 lanes. Every member combines 16 slots for itself, which on a GPU is quicker
// than waiting at a barrier for each level of a tree.
#define ALL_REDUCE_NUMBER(slots, team_slots, member, mine, combine) do {                                 \
    const uint step = p.outputs.value, team = member.lane & ~15u;                                        \
    slots[member.lane * step + member.output] = mine;                                                    \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
    mine = slots[team * step + member.output];                                                           \
    for (int k = 1; k < min(p.lanes, 16); k++) mine = combine(mine, slots[(team + k) * step + member.output]); \
    if (member.lane == team) team_slots[team / 16 * step + member.output] = mine;                        \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                        \
    mine = team_slots[member.output];                                                                    \
    for (uint k = 1; k < p.lanes / 16; k++) mine = combine(mine, team_slots[k * step + member.output]);  \
} while (0)
