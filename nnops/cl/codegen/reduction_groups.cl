// A reduction group is the p.lanes work-items that reduce one output together. A work-group holds p.outputs of them.
// p.near lanes of a group have consecutive ids, and then come as many of the next group. The plan chooses p.near so
// that neighbouring work-items read neighbouring elements, whether an output's elements lie along memory or across it.

typedef struct { uint output, lane; } Member;

// Not INLINE: Oclgrind can't run a function that returns a struct once it has been forced inline.
static inline Member member_at(uint item, const Sizes p) {
    const uint low = split_off(&item, p.near), output = split_off(&item, p.outputs);
    return (Member){output, item * p.near.value + low};
}

// A macro, as llvmpipe crashes if a function that it has not inlined asks for its subgroup.
#define this_member(p) member_at(get_local_id(0), p)

// From one lane's id to that of the lane `width` after it, for a power of two.
#define GAP(width) ((width) < p.near.value ? (width) : (width) * p.outputs.value)

// Combines `mine` over each reduction group in a tree, through one local slot per work-item. Every member gets the result.
// Each subgroup does the last levels for itself, so the tree, and the result's bits, are the same for any size of those.
#define ALL_REDUCE(slots, member, mine, combine) do {                                             \
    const uint here = get_local_id(0), first = member.output * p.near.value;                      \
    const uint own_place = here & (SUBGROUP - 1), first_place = first & (SUBGROUP - 1);           \
    uint width = p.lanes / 2;                                                                     \
    slots[here] = mine;                                                                           \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                 \
    for (; GAP(width) >= SUBGROUP; width /= 2) {                                                  \
        if (member.lane < width) slots[here] = combine(slots[here], slots[here + GAP(width)]);    \
        barrier(CLK_LOCAL_MEM_FENCE);                                                             \
    }                                                                                             \
    mine = slots[first - first_place + own_place];                                                \
    for (; SUBGROUP > 1 && width > 0; width /= 2) COMBINE_IN_SUBGROUP(mine, GAP(width), combine); \
    SHUFFLE(mine, mine, first_place - own_place);                                                 \
} while (0)

// The same for a plain number, in at most 256 lanes. Every member combines its segment of 16 slots for itself, and then the
// segments' results. On a GPU that is quicker than waiting at a barrier for each level of a tree.
#define ALL_REDUCE_IN_SEGMENTS(slots, segment_slots, member, mine, combine) do {                                  \
    const uint step = p.outputs.value, segment = member.lane & ~15u;                                              \
    slots[member.lane * step + member.output] = mine;                                                             \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                                 \
    mine = slots[segment * step + member.output];                                                                 \
    for (int k = 1; k < min(p.lanes, 16); k++) mine = combine(mine, slots[(segment + k) * step + member.output]); \
    if (member.lane == segment) segment_slots[segment / 16 * step + member.output] = mine;                        \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                                 \
    mine = segment_slots[member.output];                                                                          \
    for (uint k = 1; k < p.lanes / 16; k++) mine = combine(mine, segment_slots[k * step + member.output]);        \
} while (0)

// With subgroups, a segment is the lanes that share one. Their ids differ only in these bits.
#define SEGMENT_BITS (((p.near.value - 1) | -(p.near.value * p.outputs.value)) & (min(SUBGROUP, (uint)GROUP) - 1))
#define SEGMENT_SIZE (1u << popcount(SEGMENT_BITS))

#define COMBINE_SEGMENTS(slots, member, size, mine, combine) if ((size) < p.lanes) {                \
    if (!(member.lane & ((size) - 1))) slots[member.lane * p.outputs.value + member.output] = mine; \
    barrier(CLK_LOCAL_MEM_FENCE);                                                                   \
    mine = slots[member.output];                                                                    \
    _Pragma("unroll 1") for (uint k = (size); k < p.lanes; k += (size))                             \
        mine = combine(mine, slots[k * p.outputs.value + member.output]);                           \
}

// `combine` is `add` or `fmax`.
#if SUBGROUPS_ARE_WARPS
#define ALL_REDUCE_NUMBER(slots, segment_slots, member, mine, combine) do {                           \
    UNROLLED(level, 5) if (SEGMENT_BITS & 1 << level) COMBINE_IN_SUBGROUP(mine, 1 << level, combine); \
    COMBINE_SEGMENTS(slots, member, SEGMENT_SIZE, mine, combine);                                     \
} while (0)
#elif HAS_SUBGROUPS  // where a shuffle is a barrier, as on PoCL, unrolling its loop takes minutes to compile
#define whole_subgroup_add sub_group_reduce_add
#define whole_subgroup_fmax sub_group_reduce_max
#define ALL_REDUCE_NUMBER(slots, segment_slots, member, mine, combine) do {                            \
    uint size = get_max_sub_group_size();                                                              \
    if (p.near.value % size == 0) mine = whole_subgroup_##combine(mine);                               \
    else {                                                                                             \
        size = SEGMENT_SIZE < min(p.lanes, 8) ? 0 : SEGMENT_SIZE;  /* very few are not worth it */     \
        for (uint width = 1; width < size; width *= 2) COMBINE_IN_SUBGROUP(mine, GAP(width), combine); \
    }                                                                                                  \
    if (size == 0) ALL_REDUCE_IN_SEGMENTS(slots, segment_slots, member, mine, combine);                \
    else COMBINE_SEGMENTS(slots, member, size, mine, combine);                                         \
} while (0)
#else
#define ALL_REDUCE_NUMBER ALL_REDUCE_IN_SEGMENTS
#endif
