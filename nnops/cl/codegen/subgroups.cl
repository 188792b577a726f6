// Exchanges between the work-items of a subgroup, which need neither local memory nor a barrier. Every member must take
// part in each. Any program that names SUBGROUP gets this file, and the device's profile defines what the driver has.

#if HAS_SUBGROUPS && SUBGROUPS_ARE_WARPS  // NVIDIA's driver declares none of this, but takes inline PTX
#define get_max_sub_group_size() 32u
#define get_sub_group_local_id() ((uint)get_local_id(0) & 31)

INLINE uint warp_shuffle(uint word, uint place) {
    asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+r"(word) : "r"(place));
    return word;
}
#elif HAS_SUBGROUPS
#ifdef cl_khr_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif
#if !SUBGROUPS_ARE_IN_ORDER  // a driver may deal out work-items to subgroups in any order, so they are numbered again
#undef get_local_id
#define get_local_id(axis) (get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id())
#endif
#endif

#ifdef SHUFFLE_WORD
// Each aligned run of so many work-items, a power of two, lies in one subgroup. Compilers choose it kernel by kernel.
#define SUBGROUP (get_max_sub_group_size() & -get_max_sub_group_size())

// Gives `to`, of any type, the `value` of the member at `place`. The comma drops its address space.
#define SHUFFLE_FROM(to, value, place) do {                                                                    \
    union { __typeof__((0, to)) whole; uint words[(sizeof(to) + 3) / 4]; } moving = {.words = {0}};            \
    moving.whole = (value);                                                                                    \
    UNROLLED(word, (int)(sizeof(to) + 3) / 4) moving.words[word] = SHUFFLE_WORD(moving.words[word], place);    \
    to = moving.whole;                                                                                         \
} while (0)

// The same from the work-item that is `offset` ids on.
#define SHUFFLE(to, value, offset) SHUFFLE_FROM(to, value, get_sub_group_local_id() + (uint)(offset))

// One level of a tree: combines `mine` with that of the member whose id differs in the bit `gap`.
#define COMBINE_IN_SUBGROUP(mine, gap, combine) do {                    \
    __typeof__(mine) theirs;                                            \
    SHUFFLE_FROM(theirs, mine, get_sub_group_local_id() ^ (uint)(gap)); \
    mine = combine(mine, theirs);                                       \
} while (0)
#else  // each work-item is on its own, so loops over the members vanish
#define SUBGROUP 1u
#define SHUFFLE(to, value, offset) to = (value)
#define COMBINE_IN_SUBGROUP(mine, gap, combine) (void)0
#endif
