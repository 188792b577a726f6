// Stands in for the file of this name. Lanes pass what they hold through local memory: see `_with_exchange`.

#define EXCHANGE_WORDS (ROWS * PARTS * 8 * MAX_STEPS)
#define power_of_two exp2
#define finish_blocks(blocks, count)
#define store_half_chunk(to, first, second) *(__local uint2 *)(to) = (uint2)(first, second)
#define from_lane(own, flipped_bits) exchanged(exchange, own, flipped_bits)
#define largest_in_warp(own) largest_exchanged(exchange, own, WARP * 32, 32)
#define start_blocks(sums, blocks, left, steps, stage, right, is_transposed, adds) \
    multiply(exchange, sums, blocks, left, steps, stage, right, is_transposed, adds)
#define any_in_warp(own) largest_exchanged(exchange, own, 0, GROUP)  // as its barriers need
#define pin_pointer(pointer)
#define publish_copies()
#undef UNROLLED
#define UNROLLED(i, count) _Pragma("nounroll") for (int i = 0; i < (count); i++)

INLINE void share(__local uint *words, uint own) {
    barrier(CLK_LOCAL_MEM_FENCE);
    words[get_local_id(0)] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE uint exchanged(__local uint *words, uint own, int flipped_bits) {
    share(words, own);
    return words[get_local_id(0) ^ flipped_bits];
}

INLINE uint largest_exchanged(__local uint *words, uint own, int first, int count) {
    share(words, own);
    UNROLLED(i, count) own = max(own, words[first + i]);
    return own;
}

// With no conversions between vectors, which crash Oclgrind.
INLINE ushort half_bits(float value) {
    ushort bits;
    vstore_half(value, 0, (half *)&bits);
    return bits;
}

INLINE uint two_halves(float2 values) { return upsample(half_bits(values.y), half_bits(values.x)); }
INLINE float2 two_floats(uint bits) { return (float2)(half_value(bits), half_value(bits >> 16)); }

INLINE uint with_nan_for_infinity(uint halves) {
    return halves | upsample((ushort)isinf(half_value(halves >> 16)), (ushort)isinf(half_value(halves)));
}

INLINE ushort in_panels(Stage stage, Panels panels, int line, int term, bool is_transposed) {
    const int row = is_transposed ? term : line, column = is_transposed ? line : term;
    return ((__local ushort *)(stage + place_in(panels, row, column / 8)))[column % 8];
}

INLINE void load_left(Step step, Stage stage, Panels left, int first_term, bool is_transposed) {
    UNROLLED(i, 4) {
        const int row = OWN_ROW(i % 2), term = first_term + OWN_COLUMN(i / 2);
        step[0][i] = upsample(in_panels(stage, left, row, term + 1, is_transposed), in_panels(stage, left, row, term, is_transposed));
    }
}

INLINE void multiply(__local uint *words, Block *sums, int blocks, Step *left, int steps, Stage stage, Panels right, bool is_transposed, bool adds) {
#define LEFT_ROW(r, part) (words + (OWN_ROW(r) * PARTS + (part)) * 8 * MAX_STEPS)
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(step, steps) UNROLLED(part, PARTS) UNROLLED(i, 4) LEFT_ROW(i % 2, part)[8 * step + i / 2 * 4 + LANE % 4] = left[step][part][i];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(j, blocks) UNROLLED(i, 4) {
        float sum = adds ? sums[j][i] : 0;
        UNROLLED(product, PRODUCTS) UNROLLED(term, 16 * steps) {
            const ushort other = in_panels(stage + RIGHT_PART(product) * right.part_bytes, right, OWN_COLUMN(j) + i % 2, term, is_transposed);
            sum += vload_half(term, (__local half *)LEFT_ROW(i / 2, LEFT_PART(product))) * half_value(other);
        }
        sums[j][i] = sum;
    }
}
