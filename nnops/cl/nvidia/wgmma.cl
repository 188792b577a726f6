// A slice's products by Hopper's wgmma.
// MULTIPLY(sums, a, b, adds) is the instruction, whose operands are too many to write out here.

#define pin(sums) EACH_SUM(i, j, k) pin_sum(sums[i][j][k])

// From one lane, so that the compiler knows it to be the same in all, and keeps descriptors in uniform registers.
INLINE uint own_warpgroup(void) {
    uint index = get_local_id(0) / 128;
    asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(index));
    return index;
}

// `warpgroup` counts from the team's first.
INLINE void start_products(SUMS(sums), Stage stage, uint warpgroup) {
#define WEIGHTS(part, step) described(stage, WEIGHTS_AT(part) + (step) * STEP_BYTES)
    pin(sums);
#if SPLITS
    // The small products come first: each addition to a large sum loses up to its last bit, towards zero.
    uint inputs[4][BLOCKS_DOWN][PARTS][4];
    UNROLLED(step, 4) {
        UNROLLED(i, BLOCKS_DOWN) load_inputs(inputs[step][i], stage, i, step);
        UNROLLED(i, BLOCKS_DOWN) UNROLLED(part, PARTS) UNROLLED(k, 4) pin_operand(inputs[step][i][part][k]);
        fence_registers();
#if PAIRS_RESTS
        UNROLLED(i, BLOCKS_DOWN) MULTIPLY_PAIRS(sums[i], inputs[step][i][1], WEIGHTS(1, step), step);
#else
        UNROLLED(part, PARTS) UNROLLED(i, BLOCKS_DOWN) MULTIPLY(sums[i], inputs[step][i][!part], WEIGHTS(part, step), part || step);
#endif
    }
    UNROLLED(step, 4) UNROLLED(i, BLOCKS_DOWN) MULTIPLY(sums[i], inputs[step][i][0], WEIGHTS(0, step), true);
#else
    fence_registers();
    const Stage inputs = stage + (TEAM > 128 ? warpgroup * 64 * ROW_BYTES : 0);
    UNROLLED(step, 4) UNROLLED(i, BLOCKS_DOWN)
        MULTIPLY(sums[i], described(inputs, i * WARPS_DOWN * 16 * ROW_BYTES + step * STEP_BYTES), WEIGHTS(0, step), true);
#endif
    end_products();
}

INLINE void finish_products(SUMS(sums)) {
    await_groups(0);
    pin(sums);
}
