// A stable radix sort of a tile in local memory, four bits a round. A work-item holds RUN consecutive keys, and has a
// counter of its own for each digit. Running totals over all counters, by digit and then by work-item, give each key its place.
//
// A tile is either whole rows, which leave in order, or a part of one row. A part is sorted by eight bits, and each bucket
// goes to where `ends` says. Several rows are sorted as one, and then by the number of the row. A tile that is
// not full is padded with keys that count as the highest digit, and so stay at its end.

#define TILE (RUN * GROUP)  // RUN is odd, so that neighbouring work-items' runs start in different banks
#define DIGITS 16
// Digits d and d + 8 share a word, so that one addition serves both. A ninth, empty word makes the stride odd.
#define WORDS (DIGITS / 2 + 1)
#define COUNTER(digit) (2 * ((digit) % 8 * GROUP + own->item) + (digit) / 8)
#define SEGMENT (GROUP < 16 ? GROUP : 16)

typedef struct {
    union { key_t keys[TILE]; uint indices[TILE]; } tile;
    union { uint words[WORDS * GROUP]; ushort halves[2 * WORDS * GROUP]; } counters;
    uint sums[GROUP + GROUP / SEGMENT], segment_sums[GROUP / SEGMENT], bucket_starts[BUCKETS];
} Shared;

typedef struct { uint item, size, indices[RUN], places[RUN]; key_t keys[RUN]; } Own;

// The tile's elements as a work-item holds them: consecutive for ranking, or spread out for global memory.
#define IN_RUN(i) (own->item * RUN + (i))
#define SPREAD(i) ((i) * GROUP + own->item)
#define FOR_RUN(i) UNROLLED(i, RUN)
#define FOR_SPREAD(i) UNROLLED(i, RUN) if (SPREAD(i) < own->size)

PHASE void load_keys(__local Shared *all, Own *own, __global const key_t *x) {
    FOR_RUN(i) own->keys[i] = x[min(SPREAD(i), own->size - 1)];
    FOR_RUN(i) all->tile.keys[SPREAD(i)] = own->keys[i];
}

PHASE void load_bucket_ends(__local Shared *all, Own *own, __global const uint *ends, uint row_start, uint tiles) {
    if (tiles > 1)
        for (uint bucket = own->item; bucket < BUCKETS; bucket += GROUP) all->bucket_starts[bucket] = row_start + ends[bucket * tiles];
}

// For now a key's place holds its counter, and above that its rank among this work-item's keys with the same digit.
PHASE void count_digits(__local Shared *all, Own *own, uint bit, uint key_bits, const Sizes p) {
    UNROLLED(word, WORDS) all->counters.words[word * GROUP + own->item] = 0;
    FOR_RUN(i) own->keys[i] = all->tile.keys[IN_RUN(i)];
    FOR_RUN(i) {
        const bool is_by_row = HAS_INDICES && bit >= key_bits;
        const uint digits = is_by_row ? quotient(own->indices[i], p.length) >> (bit - key_bits) : digits_from(own->keys[i], bit);
        const uint digit = IN_RUN(i) < own->size ? digits % DIGITS : DIGITS - 1, counter = COUNTER(digit);
        own->places[i] = counter | (uint)all->counters.halves[counter]++ << 16;
    }
}

// The next three turn the counts into running totals. Each work-item sums some words, and one
// work-item adds up each SEGMENT of those sums.
PHASE void sum_words(__local Shared *all, uint item) {
    uint total = 0;
    UNROLLED(word, WORDS) total += all->counters.words[item * WORDS + word];
    all->sums[item + item / SEGMENT] = total;
}

PHASE void sum_segments(__local Shared *all, uint segment) {
    if (segment >= GROUP / SEGMENT) return;
    uint members[SEGMENT], before = 0;
    UNROLLED(m, SEGMENT) members[m] = all->sums[segment * (SEGMENT + 1) + m];
    UNROLLED(m, SEGMENT) all->sums[segment * (SEGMENT + 1) + m] = before, before += members[m];
    all->segment_sums[segment] = before;
}

PHASE void spread_totals(__local Shared *all, uint item) {
    uint before = all->sums[item + item / SEGMENT], whole = 0, words[WORDS];
    UNROLLED(segment, GROUP / SEGMENT) whole += all->segment_sums[segment], before += segment < item / SEGMENT ? all->segment_sums[segment] : 0;
    before += whole << 16;  // the high digits come after all the low ones
    UNROLLED(word, WORDS) words[word] = all->counters.words[item * WORDS + word];
    UNROLLED(word, WORDS) all->counters.words[item * WORDS + word] = before, before += words[word];
}

PHASE void find_places(__local Shared *all, Own *own) {
    FOR_RUN(i) own->places[i] = all->counters.halves[own->places[i] & 0xFFFF] + (own->places[i] >> 16);
}

PHASE void move_keys(__local Shared *all, Own *own) { FOR_RUN(i) all->tile.keys[own->places[i]] = own->keys[i]; }

// The last key of each bucket turns the bucket's end into what to add to a place in the tile.
PHASE void find_buckets(__local Shared *all, Own *own, uint shift, const Sizes p) {
    FOR_SPREAD(i) own->keys[i] = all->tile.keys[SPREAD(i)];
    if (p.tiles.value > 1) FOR_SPREAD(i) {
        const uint bucket = own->places[i] = BUCKET(own->keys[i]), next = SPREAD(i) + 1;
        if (next == own->size || BUCKET(all->tile.keys[next]) != bucket) all->bucket_starts[bucket] -= next;
    }
}

PHASE void store_keys(__local Shared *all, Own *own, __global key_t *y, uint first, bool is_part, bool is_wanted) {
    FOR_SPREAD(i) own->places[i] = SPREAD(i) + (is_part ? all->bucket_starts[own->places[i]] : first);
    if (is_wanted) FOR_SPREAD(i) y[own->places[i]] = own->keys[i];
}

#if HAS_INDICES
PHASE void load_indices(__local Shared *all, Own *own, __global const uint *indices, uint first, bool are_new) {
    FOR_RUN(i) own->indices[i] = are_new ? first + SPREAD(i) : indices[min(SPREAD(i), own->size - 1)];
    FOR_RUN(i) all->tile.indices[SPREAD(i)] = own->indices[i];
}

PHASE void take_indices(__local Shared *all, Own *own) { FOR_RUN(i) own->indices[i] = all->tile.indices[IN_RUN(i)]; }
PHASE void move_indices(__local Shared *all, Own *own) { FOR_RUN(i) all->tile.indices[own->places[i]] = own->indices[i]; }
PHASE void put_indices(__local Shared *all, Own *own) { FOR_RUN(i) all->tile.indices[IN_RUN(i)] = own->indices[i]; }

// Between passes they have 32 bits, and in the end 64.
PHASE void store_indices(__local Shared *all, Own *own, __global uint *indices, bool is_last, const Sizes p) {
    if (p.gives_indices) FOR_SPREAD(i) {
        uint index = all->tile.indices[SPREAD(i)];
        if (is_last) ((__global long *)indices)[p.y_indices_offset + own->places[i]] = split_off(&index, p.length);
        else indices[own->places[i]] = index;
    }
}
#endif

KERNEL sort_tiles(__global key_t *y, __global uint *y_indices, __global const key_t *x, __global const uint *x_indices,
                  __global const uint *ends, const uint shift, const Sizes p) {
    __local Shared all;
    uint row = get_group_id(0);
    const uint part = split_off(&row, p.tiles), row_start = row * p.span, first = row_start + part * p.tile;
    const uint key_bits = shift + p.bits_per_pass;
    const bool is_part = p.tiles.value > 1, is_last = key_bits >= p.bits;
    Own own;
    own.item = get_local_id(0);
    own.size = min((uint)p.tile, (is_part ? row_start + p.span : p.size) - first);

    load_bucket_ends(&all, &own, ends + row * BUCKETS * p.tiles.value + part, row_start, p.tiles.value);
#if HAS_INDICES
    load_indices(&all, &own, x_indices + first, part * p.tile, shift == 0);
    barrier(CLK_LOCAL_MEM_FENCE);
    take_indices(&all, &own);
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    load_keys(&all, &own, x + p.x_offset + first);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint bit = shift;
    do {
        count_digits(&all, &own, bit, key_bits, p);
        barrier(CLK_LOCAL_MEM_FENCE);
        sum_words(&all, own.item);
        barrier(CLK_LOCAL_MEM_FENCE);
        sum_segments(&all, own.item);
        barrier(CLK_LOCAL_MEM_FENCE);
        spread_totals(&all, own.item);
        barrier(CLK_LOCAL_MEM_FENCE);
        find_places(&all, &own);
#if HAS_INDICES
        move_indices(&all, &own);
        barrier(CLK_LOCAL_MEM_FENCE);
        take_indices(&all, &own);
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
        move_keys(&all, &own);
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((bit += 4) < key_bits + p.row_bits);
    find_buckets(&all, &own, shift, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_keys(&all, &own, y + p.y_offset, first, is_part, !(is_last && p.gives_indices));
#if HAS_INDICES
    put_indices(&all, &own);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_indices(&all, &own, y_indices, is_last, p);
#endif
}
