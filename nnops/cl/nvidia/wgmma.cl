// A slice's products by Hopper's wgmma.
// MULTIPLY(sums, a, b, adds) is the instruction, whose operands are too many to write out here.

#define pin(sums) EACH_SUM(i, j, k) pin_sum(sums[i][j][k])
#define publish_copies fence_copies

INLINE void prepare_signals(Stage first, int count) {
    if (get_local_id(0)) return;
    UNROLLED(i, count) asm volatile("mbarrier.init.shared.b64 [%0], 1;" :: "r"(first + 16 * i) : "memory");
    publish_copies();
}

// The copy engine takes less of local memory's time than copies of chunks do.
INLINE void copy_weights(Stage to, __global const uint4 *from, Stage signal) {
    if (get_local_id(0)) return;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(signal), "r"(WEIGHTS_BYTES) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(to), "l"(from), "r"(WEIGHTS_BYTES), "r"(signal) : "memory");
}

INLINE void await_signal(Stage signal, uint lap) {
    asm volatile("{ .reg .pred come; again: mbarrier.try_wait.parity.shared.b64 come, [%0], %1; @!come bra again; }"
                 :: "r"(signal), "r"(lap) : "memory");
}

INLINE void start_products(SUMS(sums), Stage stage) {
    pin(sums);
#if SPLITS
    // Low by high and high by low come first: each addition to a large sum loses up to its last bit, towards zero.
    uint inputs[4][BLOCKS_DOWN][PARTS][4];
    UNROLLED(step, 4) {
        UNROLLED(i, BLOCKS_DOWN) load_inputs(inputs[step][i], stage, i, step);
        UNROLLED(i, BLOCKS_DOWN) UNROLLED(part, PARTS) UNROLLED(k, 4) pin_operand(inputs[step][i][part][k]);
        fence_registers();
        UNROLLED(part, PARTS) UNROLLED(i, BLOCKS_DOWN)
            MULTIPLY(sums[i], inputs[step][i][!part], described(stage + WEIGHTS_AT(part), step * STEP_BYTES), part || step);
    }
    UNROLLED(step, 4) UNROLLED(i, BLOCKS_DOWN)
        MULTIPLY(sums[i], inputs[step][i][0], described(stage + WEIGHTS_AT(0), step * STEP_BYTES), true);
#else
    fence_registers();
    UNROLLED(step, 4) UNROLLED(i, BLOCKS_DOWN) {
        const Stage inputs = stage + BLOCK_ROW(i) / 64 * 64 * ROW_BYTES;
        MULTIPLY(sums[i], described(inputs, step * STEP_BYTES), described(stage + WEIGHTS_AT(0), step * STEP_BYTES), true);
    }
#endif
    end_products();
}

INLINE void await_products(SUMS(sums)) {
    await_groups(0);
    pin(sums);
}

// With a LAG, this slice's products run on through the next barrier.
INLINE void finish_products(SUMS(sums), Stage stage) {
    if (LAG) await_groups(1);
    else await_products(sums);
}
