// The instructions for the products of `panels.cl`, and for what a warp does between them.

// Has the compiler work out a pointer once, and not at each of its uses.
#define pin_pointer(pointer) asm("" : "+l"(pointer))

INLINE uint from_lane(uint own, int flipped_bits) {
    asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+r"(own) : "r"(flipped_bits));
    return own;
}

INLINE bool any_in_warp(bool own) {
    uint any;
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; vote.sync.any.pred p, p, -1; selp.b32 %0, 1, 0, p; }" : "=r"(any) : "r"((uint)own));
    return any;
}

INLINE uint largest_in_warp(uint own) {
    asm volatile("redux.sync.max.u32 %0, %0, -1;" : "+r"(own));
    return own;
}

INLINE float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

INLINE uint two_halves(float2 values) {
    uint bits;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(values.x), "f"(values.y));
    return bits;
}

INLINE float2 two_floats(uint bits) {
    float first, second;
    asm("{ .reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }" : "=f"(first), "=f"(second) : "r"(bits));
    return (float2)(first, second);
}

INLINE uint with_nan_for_infinity(uint halves) {
    asm("fma.rn.f16x2 %0, %0, %1, %0;" : "+r"(halves) : "r"(0));
    return halves;
}

INLINE void store_half_chunk(Stage to, uint first, uint second) {
    asm volatile("st.shared.v2.b32 [%0], {%1,%2};" :: "r"(to), "r"(first), "r"(second));
}

// A row of the panels has one row's terms or, if it `is_transposed`, one term of each row.
INLINE void load_left(Step step, Stage stage, Panels left, int first_term, bool is_transposed) {
    if (is_transposed) load_transposed_matrices(step[0], stage + place_in(left, first_term + LANE / 16 * 8 + LANE % 8, 2 * WARP + LANE / 8 % 2));
    else load_matrices(step[0], stage + place_in(left, 16 * WARP + LANE % 16, first_term / 8 + LANE / 16));
}

// For `start_blocks`, a row of `right` has one column's terms or, if it `is_transposed`, one term of each column.
#if HAS_WGMMA
#define publish_copies fence_copies
#define pin(sums, blocks) UP_TO(j, blocks, MAX_BLOCKS) UNROLLED(i, 4) pin_sum(sums[j][i])

INLINE void start_blocks(Block *sums, int blocks, Step *left, int steps, Stage stage, Panels right, bool is_transposed, bool adds) {
    if (adds) pin(sums, blocks);
    else UP_TO(j, blocks, MAX_BLOCKS) UNROLLED(i, 4) asm volatile("" : "=f"(sums[j][i]));  // or all such sums share registers
    UP_TO(step, steps, MAX_STEPS) UNROLLED(part, PARTS) UNROLLED(i, 4) pin_operand(left[step][part][i]);
    fence_registers();
    UNROLLED(product, PRODUCTS) UP_TO(step, steps, MAX_STEPS) {
        const uint offset = RIGHT_PART(product) * right.part_bytes + (is_transposed ? place_in(right, 16 * step, 0) : place_in(right, 0, 2 * step));
        const ulong descriptor = is_transposed ? described_panels(stage, offset, right.rows * ROW_BYTES) : described(stage, offset);
        MULTIPLY(sums, left[step][LEFT_PART(product)], descriptor, adds || product || step, blocks, is_transposed);
    }
    end_products();
}

INLINE void finish_blocks(Block *sums, int blocks) {
    await_groups(0);
    pin(sums, blocks);
}
#else
#define publish_copies()
#define finish_blocks(sums, blocks)

INLINE void start_blocks(Block *sums, int blocks, Step *left, int steps, Stage stage, Panels right, bool is_transposed, bool adds) {
    if (!adds) UP_TO(j, blocks, MAX_BLOCKS) UNROLLED(i, 4) sums[j][i] = 0;
    UNROLLED(product, PRODUCTS) UP_TO(step, steps, MAX_STEPS) UP_TO(pair, blocks / 2, MAX_BLOCKS / 2) {
        const Stage part = stage + RIGHT_PART(product) * right.part_bytes;
        uint words[4];
        if (is_transposed) load_transposed_matrices(words, part + 16 * step * ROW_BYTES + place_in(right, LANE % 16, 2 * pair | LANE / 16));
        else load_matrices(words, part + 16 * pair * ROW_BYTES + place_in(right, LANE / 16 * 8 + LANE % 8, 2 * step | LANE / 8 % 2));
        UNROLLED(i, 2) multiply_block(sums[2 * pair + i], left[step][LEFT_PART(product)], words + 2 * i);
    }
}
#endif
