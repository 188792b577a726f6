// A product of a few rows with block-quantized weights. LANES neighbouring work-items share one column's dot products
// with ROWS rows. They take its words in turn, so that their loads coalesce, and add up their sums in local memory.

KERNEL block_dots(__global float *restrict y, __global const float *restrict a, WEIGHT_PARAMETERS, const Sizes p) {
    __local float shares[ROWS][GROUP];
    const uint item = get_local_id(0) % GROUP, lane = item % LANES;
    uint band = get_group_id(0);
    const uint column = split_off(&band, p.strips) * (GROUP / LANES) + item / LANES, row = band * ROWS;
    const uint start = min(column, (uint)p.columns - 1) * p.depth;

    float sums[ROWS] = {0};
    for (uint term = lane * PER_WORD; term < p.depth; term += LANES * PER_WORD) {
        const uint word = WORD_AT(start + term);
        const float zero = ZERO_AT(start + term), scale = SCALE_AT(start + term);
        UNROLLED(i, ROWS) {
            const uint first = p.a_offset + min(row + i, (uint)p.rows - 1) * p.depth + term;
            __global const float4 *terms = (__global const float4 *)(a + first);
            float4 products = 0;
            UNROLLED(j, PER_WORD / 4)
                products += terms[j] * ((float4)(FIELD(word, 4 * j), FIELD(word, 4 * j + 1), FIELD(word, 4 * j + 2),
                                                 FIELD(word, 4 * j + 3)) - zero);
            sums[i] += (products.x + products.y + products.z + products.w) * scale;
        }
    }

    UNROLLED(i, ROWS) shares[i][item] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = lane; i < ROWS; i += LANES) {
        float total = 0;
        UNROLLED(other, LANES) total += shares[i][item - lane + other];
        if (row + i < p.rows && column < p.columns) y[p.y_offset + (row + i) * p.columns + column] = total;
    }
}
