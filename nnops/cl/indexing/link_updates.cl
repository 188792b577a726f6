// Links each update of a scatter to the next one for the same place. Few updates take three launches: CLEAR and PUSH make
// a hash table of lists, in any order, and in SEARCH each update goes through its list. That work grows as the square of a
// list's length, so many updates are sorted by place instead, and SORTED reads the links off that `order`.
// It may run before the indices' check has ended, so it links no update whose place is out of range.

enum { CLEAR, PUSH, SEARCH, SORTED };

KERNEL link_updates(__global Link *links, __global const long *places, __global int *heads, __global int *tails,
                    __global const long *order, const int phase, const Sizes p) {
    const int rank = get_global_id(0);
    if (rank >= p.updates) return;
    places += p.places_offset;
    const int update = phase == SORTED ? order[rank] : rank;
    const long place = places[update];
    const uint bucket = mul_hi((uint)place * 2654435769u, (uint)p.updates);  // Fibonacci hashing

    Link link = {NONE, true};
    if (phase == CLEAR) heads[update] = NONE;
    else if ((ulong)place >= (ulong)p.rows) link.is_first = false;
    else if (phase == PUSH) tails[update] = atomic_xchg(heads + bucket, update);
    else if (phase == SEARCH) {
        for (int other = heads[bucket]; other != NONE; other = tails[other]) {
            if (places[other] != place) continue;
            if (other < update) link.is_first = false;
            if (other > update) link.next = min(link.next, other);
        }
    } else {
        link.is_first = rank == 0 || places[order[rank - 1]] != place;
        if (rank + 1 < p.updates && places[order[rank + 1]] == place) link.next = order[rank + 1];
    }
    if (phase >= SEARCH) links[update] = link;
}
