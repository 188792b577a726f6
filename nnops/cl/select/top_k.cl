// A work-group finds the k best of one part of a row. Candidates are ordered by (key, ~index), so no two are equal.
// This is radix select: a histogram of each byte in turn narrows down the k-th best, which is `bar`. The candidates
// that reach it are then gathered, and each finds its rank by counting the better ones.

typedef struct { word_t key, earliness; } Candidate;

INLINE bool reaches(Candidate a, Candidate b) { return a.key > b.key || (a.key == b.key && a.earliness >= b.earliness); }

// An unsigned number that is larger for a better value. Both zeros get the same one, and so do all NaNs.
INLINE key_t key_of(key_t bits, const Sizes p) {
    const key_t sign = (key_t)1 << (8 * sizeof(key_t) - 1), size = bits & (sign - 1);
#ifdef INFINITE
    const key_t key = size > INFINITE ? (key_t)-1 : bits & sign ? sign - size : bits + sign;
#else
    const key_t key = IS_BOOL ? bits != 0 : IS_SIGNED ? bits ^ sign : bits;
#endif
    return p.largest ? key : ~key;
}

// Candidates are a row's elements, or the winners of its parts from the launch before.
#define FOR_CANDIDATES _Pragma("unroll 4") for (uint i = begin + item; i < end; i += GROUP)
#define CANDIDATE(name) \
    const uint index = p.has_winners ? winners[row * p.candidates + i] : i; \
    const Candidate name = {key_of(x[p.x_offset + row * p.length + index], p), ~index}

KERNEL top_k(__global long *y, __global const key_t *x, __global const long *winners, const Sizes p) {
    __local uint counts[256], sixteens[16], found_digit, found_above, found_count, gathered;
    __local Candidate best[MAX_K];
    const uint item = get_local_id(0);
    uint row = get_group_id(0);
    const uint part = split_off(&row, p.parts);
    const uint begin = part * p.part, end = part + 1 == p.parts.value ? p.candidates : begin + p.part;
    if (item == 0) gathered = 0;

    Candidate bar = {0, 0}, known = {0, 0};  // the k-th's leading bytes, and a mask of them
    uint wanted = p.k;                       // of the candidates that start with those bytes
    for (int byte = sizeof(key_t) + 3; byte >= 0; byte--) {
        const int shift = 8 * (byte < 4 ? byte : byte - 4);
        for (uint digit = item; digit < 256; digit += GROUP) counts[digit] = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_CANDIDATES {
            CANDIDATE(c);
            if ((c.key & known.key) == bar.key && (c.earliness & known.earliness) == bar.earliness)
                atomic_inc(counts + (uchar)(byte < 4 ? c.earliness >> shift : c.key >> shift));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint high = item; high < 16; high += GROUP) {
            uint total = 0;
            UNROLLED(low, 16) total += counts[16 * high + ((low + high) & 15)];
            sixteens[high] = total;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint digit = item; digit < 256; digit += GROUP) {
            uint above = 0;
            for (uint high = digit / 16 + 1; high < 16; high++) above += sixteens[high];
            if (above >= wanted) continue;
            for (uint other = digit + 1; other % 16; other++) above += counts[other];
            if (above < wanted && wanted <= above + counts[digit])
                found_digit = digit, found_above = above, found_count = counts[digit];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if (byte < 4) bar.earliness |= found_digit << shift, known.earliness |= 255u << shift;
        else bar.key |= (key_t)found_digit << shift, known.key |= (key_t)255 << shift;
        wanted -= found_above;
        if (wanted == found_count) break;
    }

    FOR_CANDIDATES {
        CANDIDATE(c);
        if (reaches(c, bar)) best[atomic_inc(&gathered)] = c;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint mine = item; mine < p.k; mine += GROUP) {
        uint rank = 0;
        for (uint other = 0; other < p.k; other++) rank += !reaches(best[mine], best[other]);
        const uint to = p.y_offset + get_group_id(0) * p.k + rank, index = ~(uint)best[mine].earliness;
        y[to] = index;
        if (p.parts.value == 1) y[to + p.rows * p.k] = row * p.length + index;
    }
}
