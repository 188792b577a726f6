// Combines terms by label. A work-item goes down a column, and hands in a partial result whenever the label changes.
//
// Only 32-bit atomics on integers are used, so the order of the work-items changes nothing. Each entry of the result has
// four words, which two passes fill. For an extreme they find its key's high word, and then its low word. For a sum the
// first finds the largest exponent, and the second adds in fixed point, with 96 bits, at that scale.

enum { CLEAR, FIRST_PASS, SECOND_PASS, FINISH };
#define IS_WIDE (sizeof(key_t) == 8)
#define EXPONENT_BIAS 2048
#define NOT_FINITE 0xFFFFFFFFu  // in place of an exponent. The next word then says which of these there are.
enum { RISES = 1, FALLS = 2 };

TERMS

typedef volatile __global uint *Words;

INLINE void raise_to(Words word, uint value) { if (PEEK(word) < value) atomic_max(word, value); }

#if IS_SUM
typedef value_t partial_t;
#define PARTIAL(term) (term)
#define COMBINED(a, b) ((a) + (b))

INLINE int scale_of(uint exponent) { return 61 - ((int)exponent - EXPONENT_BIAS); }

// It gives the carry.
INLINE uint add_to(Words word, uint value) { return value && atomic_add(word, value) + value < value; }

static void hand_in(Words words, value_t sum, int phase) {
    if (sum == 0) return;
    if (phase == FIRST_PASS) {
        raise_to(words, isfinite(sum) ? ilogb(sum) + EXPONENT_BIAS : NOT_FINITE);
    } else if (words[0] == NOT_FINITE) {
        if (!isfinite(sum)) atomic_or(words + 1, isnan(sum) ? RISES | FALLS : sum > 0 ? RISES : FALLS);
    } else {
        const long fixed = (long)ldexp(sum, scale_of(words[0])), high = (fixed >> 32) + add_to(words + 1, fixed);
        add_to(words + 3, (high >> 32) + add_to(words + 2, high));
    }
}

INLINE value_t finished(uint4 words) {
    if (words.x == NOT_FINITE) return words.y == RISES ? INFINITY : words.y == FALLS ? -INFINITY : NAN;
    const value_t fixed = (value_t)upsample((int)words.w, words.z) * 0x1p32f + (value_t)words.y;
    return ldexp(fixed, -scale_of(words.x));
}
#else
typedef key_t partial_t;
#define PARTIAL(term) (IS_MINIMUM ? ~to_key(term) : to_key(term))
#define COMBINED max

static void hand_in(Words words, key_t key, int phase) {
    const uint high = (ulong)key >> (32 * IS_WIDE);
    if (phase == FIRST_PASS) raise_to(words, high);
    else if (words[0] == high) raise_to(words + 1, key);
}

INLINE value_t finished(uint4 words) {
    const key_t key = IS_WIDE ? upsample(words.x, words.y) : words.x;
    return from_key(IS_MINIMUM ? ~key : key);
}
#endif

KERNEL tally(__global y_t *y, __global const label_t *labels, __global const x_t *x, __global const entry_t *entries,
             __global uint *words, const int phase, const long first, const Sizes p) {
    uint item = get_global_id(0);
    if (phase == CLEAR || phase == FINISH) {
        if (item >= p.rows * COLUMNS) return;
        if (phase == CLEAR) vstore4((uint4)0, item, words);
        else y[p.y_offset + item] = finished(vload4(item, words));
        return;
    }
    const uint column = split_off(&item, p.stride), start = item * p.stride.value * HEIGHT + column;
    partial_t partials[COLUMNS];
    int current = -1;
    for (uint i = 0, index = start; i <= HEIGHT; i++, index += p.stride.value) {
        const ulong label = i < HEIGHT && index < p.size ? (long)LOAD_LABEL(p.labels_offset + index) - first : -1l;
        const int row = label < p.rows ? label : -1;
        if (row != current && current >= 0)
            UNROLLED(c, COLUMNS) hand_in(words + 4ul * (current * COLUMNS + c), partials[c], phase);
        if (row >= 0) {
            uint rest = index;
            int along[AXES];
            UNROLLED(a, AXES) along[AXES - 1 - a] = split_off(&rest, p.shape.each[AXES - 1 - a]);
            const value_t terms[COLUMNS] = {TERMS_AT(LOAD(p.x_offset + index), LOAD_ENTRY(p.entries_offset + row), index)};
            UNROLLED(c, COLUMNS) partials[c] = row == current ? COMBINED(partials[c], PARTIAL(terms[c])) : PARTIAL(terms[c]);
        }
        current = row;
    }
}
