// A slice's products by Hopper's wgmma. Four warps start each together, and it runs in the background.
// MULTIPLY(sums, a, b, adds) is the instruction, whose operands are too many to write out here.

#define HOPPER(instruction) "//sm_90a " instruction "\n"  // see programs.py

// A wgmma matrix descriptor: rows of 128 bytes in the 128-byte swizzle, with groups of eight rows adjacent.
INLINE ulong described(Stage rows, int step) {
    return upsample(1u << 30 | 8 * ROW_BYTES >> 4, (1u << 16) + ((rows & 0x3ffff) >> 4) + 2 * step);
}

// Keeps the compiler from moving its own uses of the sums past this point.
INLINE void pin(Sums sums) { EACH_SUM(i, j, k) asm volatile("" : "+f"(sums[i][j][k]) :: "memory"); }

#define publish_copies() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define fence_registers() asm volatile(HOPPER("wgmma.fence.sync.aligned;") ::: "memory")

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

INLINE void start_products(Sums sums, Stage stage) {
    pin(sums);
    UNROLLED(step, 4) {
#if SPLITS  // the products are low by high, high by low, and high by high
        uint inputs[BLOCKS_DOWN][PARTS][4];
        UNROLLED(i, BLOCKS_DOWN) load_inputs(inputs[i], stage, i, step);
        UNROLLED(i, BLOCKS_DOWN) UNROLLED(part, PARTS) UNROLLED(k, 4) asm volatile("" : "+r"(inputs[i][part][k]) :: "memory");
        fence_registers();
        UNROLLED(product, 3) UNROLLED(i, BLOCKS_DOWN)
            MULTIPLY(sums[i], inputs[i][product == 0], described(stage + WEIGHTS_AT(product == 1), step), product || step);
#else
        if (step == 0) fence_registers();
        UNROLLED(i, BLOCKS_DOWN) {
            const Stage inputs = stage + BLOCK_ROW(i) / 64 * 64 * ROW_BYTES;
            MULTIPLY(sums[i], described(inputs, step), described(stage + WEIGHTS_AT(0), step), true);
        }
#endif
    }
    asm volatile(HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory");
}

INLINE void await_products(Sums sums) {
    asm volatile(HOPPER("wgmma.wait_group.sync.aligned 0;") ::: "memory");
    pin(sums);
}

// With a LAG, this slice's products run on through the next barrier.
INLINE void finish_products(Sums sums, Stage stage) {
    if (LAG) asm volatile(HOPPER("wgmma.wait_group.sync.aligned 1;") ::: "memory");
    else await_products(sums);
}
