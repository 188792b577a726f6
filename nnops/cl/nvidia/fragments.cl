// A block's inputs for one of a slice's four steps, in registers. With SPLITS, they are cut into TF32 and the rest.

INLINE void load_inputs(uint parts[PARTS][4], Stage stage, int block, int step) {
    load_matrices(parts[0], stage + CHUNK_AT(BLOCK_ROW(block) + LANE % 16, 2 * step + LANE / 16));
#if SPLITS
    UNROLLED(k, 4) {
        const float high = as_float(NEAREST_TF32(parts[0][k])), rest = as_float(parts[0][k]) - high;
        parts[0][k] = as_uint(high), parts[1][k] = PAIRS_RESTS ? two_bfloats(rest, high) : as_uint(rest);
    }
#endif
}
