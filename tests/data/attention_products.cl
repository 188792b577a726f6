// Stands in for the file of this name. Lanes pass what they hold through the local memory after the stages.

#define EXCHANGE_CHUNKS (GROUP * 16)
#define EXCHANGE ((__local uint *)memory + STAGE_BYTES / 2)
#define power_of_two exp2
#define finish_scores(scores)
#define from_lane(own, flipped_bits) exchanged(EXCHANGE, own, flipped_bits)
#define start_scores(scores, queries, keys) multiply(EXCHANGE, scores, KEY_BLOCKS, queries, DEPTH_STEPS, keys, false)
#define add_values(sums, weights, values) multiply(EXCHANGE, sums, VALUE_BLOCKS, weights, KEYS / 16, values, true)
#undef UNROLLED
#define UNROLLED(i, count) _Pragma("nounroll") for (int i = 0; i < (count); i++)

INLINE float exchanged(__local uint *words, float own, int flipped_bits) {
    barrier(CLK_LOCAL_MEM_FENCE);
    words[get_local_id(0)] = as_uint(own);
    barrier(CLK_LOCAL_MEM_FENCE);
    return as_float(words[get_local_id(0) ^ flipped_bits]);
}

INLINE uint two_halves(float first, float second) {
    return eight_half_bits((float8)(first, second, 0, 0, 0, 0, 0, 0)).x;
}

INLINE float in_panels(Stage panels, int row, int column) {
    return vload_half(column % 8, (__local half *)(panels + column / 64 * PANEL_BYTES + CHUNK_AT(row, column % 64 / 8)));
}

INLINE void multiply(__local uint *words, float sums[][4], int blocks, uint left[][4], int steps, Stage right, bool is_values) {
    barrier(CLK_LOCAL_MEM_FENCE);
    __local uint *rows = words + (WARP * 16 + LANE / 4) * 128;
    UNROLLED(step, steps) UNROLLED(i, 4) rows[i % 2 * 8 * 128 + 8 * step + i / 2 * 4 + LANE % 4] = left[step][i];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(j, blocks) UNROLLED(i, 4) {
        const int column = 8 * j + LANE % 4 * 2 + i % 2;
        float sum = is_values ? sums[j][i] : 0;
        UNROLLED(term, 16 * steps) {
            const float other = is_values ? in_panels(right, term, column) : in_panels(right, column, term);
            sum += vload_half(term, (__local half *)(rows + i / 2 * 8 * 128)) * other;
        }
        sums[j][i] = sum;
    }
}
