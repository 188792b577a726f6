// Keys move as their bits. This finds the digits of a number that has the keys' order: ascending, with the two zeros equal
// and NaN last. Complex keys go by which parts are NaN, then by the real part, and then by the imaginary one.

#define PART_BITS (8 * sizeof(part_t))
#define SIGN ((word_t)1 << (PART_BITS - 1))
#define INFINITE (PART_BITS == 16 ? (word_t)0x7C00 : PART_BITS == 32 ? (word_t)0x7F800000 : (word_t)0x7FF0000000000000ul)
#define IS_NAN(bits) (((bits) & (SIGN - 1)) > INFINITE)
enum { UNSIGNED, SIGNED, FLOATING };

INLINE word_t float_rank(word_t bits) { return IS_NAN(bits) ? ~(word_t)0 : bits & SIGN ? -bits : bits + SIGN; }

INLINE uint digits_from(key_t key, uint shift) {
#if IS_COMPLEX
    if (shift >= 2 * PART_BITS) return shift == 2 * PART_BITS ? 2 * IS_NAN(key.x) + IS_NAN(key.y) : 0;
    return float_rank(shift < PART_BITS ? key.y : key.x) >> (shift % PART_BITS);
#else
    return (KIND == FLOATING ? float_rank(key) : KIND == SIGNED ? key ^ SIGN : key) >> shift;
#endif
}

// A pass over global memory sorts by eight bits.
#define BUCKETS 256
#define BUCKET(key) (digits_from(key, shift) % BUCKETS)
