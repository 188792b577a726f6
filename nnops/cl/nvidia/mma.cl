// A slice's products by mma.sync, with both operands in registers.

INLINE void copy_weights(Stage to, __global const uint4 *from) {
    REQUIRE(WEIGHTS_BYTES % (16 * GROUP) == 0);
    UNROLLED(i, WEIGHTS_BYTES / 16 / GROUP) {
        const uint chunk = get_local_id(0) + i * GROUP;
        copy_chunk(to + 16 * chunk, from + chunk, true);
    }
}

INLINE void add_products(SUMS(sums), Stage stage) {
    UNROLLED(step, 4) {
        uint inputs[BLOCKS_DOWN][PARTS][4], weights[PARTS][BLOCKS_ACROSS * 2];
        UNROLLED(i, BLOCKS_DOWN) load_inputs(inputs[i], stage, i, step);
        UNROLLED(part, PARTS) UNROLLED(j, BLOCKS_ACROSS / 2) {
            const uint row = FIRST_COLUMN + 16 * j + LANE / 16 * 8 + LANE % 8;
            load_matrices(weights[part] + 4 * j, stage + WEIGHTS_AT(part) + CHUNK_AT(row, 2 * step + LANE / 8 % 2));
        }
        // Split, the products are low by high, high by low, and high by high.
        UNROLLED(product, 1 + 2 * SPLITS) UNROLLED(i, BLOCKS_DOWN) UNROLLED(j, BLOCKS_ACROSS)
            multiply_block(sums[i][j], inputs[i][SPLITS && product == 0], weights[product == 1] + 2 * j);
    }
}
