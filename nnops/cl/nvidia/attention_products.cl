// The instructions of `tensor_attention.cl`. Both products take their left operands from registers.

#define EXCHANGE_CHUNKS 0

INLINE float from_lane(float own, int flipped_bits) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(own) : "r"(flipped_bits));
    return own;
}

INLINE float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

INLINE uint two_halves(float first, float second) {
    uint bits;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
    return bits;
}

#if HAS_WGMMA
#define publish_copies fence_copies
#define pin(blocks, count) UNROLLED(j, count) UNROLLED(i, 4) pin_sum(blocks[j][i])

INLINE void start_scores(float scores[][4], uint queries[][4], Stage keys) {
    fence_registers();
    UNROLLED(step, DEPTH_STEPS)
        MULTIPLY_KEYS(scores, queries[step], described(keys, step / 4 * PANEL_BYTES + step % 4 * STEP_BYTES), step);
    end_products();
}

INLINE void finish_scores(float scores[][4]) {
    await_groups(0);
    pin(scores, KEY_BLOCKS);
}

INLINE void add_values(float sums[][4], uint weights[][4], Stage values) {
    pin(sums, VALUE_BLOCKS);
    UNROLLED(step, KEYS / 16) UNROLLED(i, 4) pin_operand(weights[step][i]);
    fence_registers();
    UNROLLED(step, KEYS / 16) UNROLLED(panel, VALUE_PANELS)
        MULTIPLY_VALUES(sums + 8 * panel, weights[step], described(values, panel * PANEL_BYTES + step * 16 * ROW_BYTES), true);
    end_products();
    await_groups(0);
    pin(sums, VALUE_BLOCKS);
}
#else
#define publish_copies()
#define finish_scores(scores)

INLINE void start_scores(float scores[][4], uint queries[][4], Stage keys) {
    UNROLLED(j, KEY_BLOCKS) UNROLLED(i, 4) scores[j][i] = 0;
    UNROLLED(step, DEPTH_STEPS) UNROLLED(pair, KEY_BLOCKS / 2) {
        uint blocks[4];
        const uint row = 16 * pair + LANE / 16 * 8 + LANE % 8;
        load_matrices(blocks, keys + step / 4 * PANEL_BYTES + CHUNK_AT(row, step % 4 * 2 + LANE / 8 % 2));
        UNROLLED(i, 2) multiply_block(scores[2 * pair + i], queries[step], blocks + 2 * i);
    }
}

INLINE void add_values(float sums[][4], uint weights[][4], Stage values) {
    UNROLLED(step, KEYS / 16) UNROLLED(pair, VALUE_BLOCKS / 2) {
        uint blocks[4];
        load_transposed_matrices(blocks, values + pair / 4 * PANEL_BYTES + CHUNK_AT(16 * step + LANE % 16, pair % 4 * 2 + LANE / 16));
        UNROLLED(i, 2) multiply_block(sums[2 * pair + i], weights[step], blocks + 2 * i);
    }
}
#endif
