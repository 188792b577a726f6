// Reading block-quantized weights, in the layout of _core/matmul/blocks.py. A weight's index counts through all rows.

#define PER_WORD (32 / BITS)
#define WEIGHT_PARAMETERS __global const uint *restrict b, __global const float *restrict scales, \
                          __global const zero_t *restrict zeros

// The buffer's offset is in bytes, and is a whole number of words.
#define WORD_AT(index) b[p.b_offset / 4 + (index) / PER_WORD]
#define SCALE_AT(index) scales[p.scales_offset + (index) / BLOCK]
#define ZERO_AT(index) (HAS_ZEROS ? (float)zeros[p.zeros_offset + (index) / BLOCK] : (float)p.zero_point)
#define FIELD(word, position) (float)((word_t)((word) << (32 - BITS - BITS * (position))) >> (32 - BITS))
#define WEIGHT_AT(index) ((FIELD(WORD_AT(index), (index) % PER_WORD) - ZERO_AT(index)) * SCALE_AT(index))
