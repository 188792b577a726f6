// Attention in float16 on tensor cores, with a running softmax as in attention.cl.
//
// A warp has 16 queries. It keeps them, their scores for KEYS keys at a time, and their sums in registers. A block of
// scores is laid out as a product's left operand is, so the weights never leave their lanes. The keys and values
// stream through two stages, each of them cut into panels of 64 columns that make rows of local memory.
// With HAS_SPANS, a work-group has one span of the keys, and leaves summaries for `merge_spans`.

enum { Y, Q, K, V, MASK };

// Copies `count` rows of `width` elements into panels, and fills the rest with zeros.
INLINE void fetch_panels(Stage to, int panels, __global const half *from, uint step, int count, int width) {
    const uint first = get_local_id(0) / 8, chunk = get_local_id(0) % 8;
    UNROLLED(panel, panels) UNROLLED(i, KEYS * 8 / GROUP) {
        const int row = first + i * (GROUP / 8), column = panel * PANEL_COLUMNS + chunk * 8;
        const Stage place = to + CHUNK_AT(first, chunk) + panel * PANEL_BYTES + i * GROUP * 16;
        copy_chunk(place, from + (int)(row * step + column), (row < count) & (column < width));
    }
}

KERNEL tensor_attention(__global half *restrict y, __global const half *q, __global const half *k,
                        __global const half *v, __global const mask_t *mask, __global float *summaries,
                        const float4 numbers, const Sizes p) {
    __local uint4 memory[2 * STAGE_BYTES / 16 + EXCHANGE_CHUNKS] __attribute__((aligned(1024)));
    uint matrix = get_group_id(0), at[OPERANDS] = {p.y_offset, p.q_offset, p.k_offset, p.v_offset, p.mask_offset};
    const int row = (p.bands.value - 1 - split_off(&matrix, p.bands)) * ROWS;  // if causal, the longest goes first
    const int span = HAS_SPANS ? split_off(&matrix, p.spans) : 0;
    LOCATE(p.stack, matrix, at);
    const int seen_keys = p.causal ? min(row + ROWS, p.keys) : p.keys;
    const int end = HAS_SPANS ? min((span + 1) * p.span, seen_keys) : seen_keys;
#define QUERY(r) (row + (int)(WARP * 16 + (r) * 8 + LANE / 4))
#define COLUMN(block) (8 * (block) + (int)(LANE % 4 * 2))
#define FETCH(slot, key) do {                                                                                \
    const Stage to = stage_at(memory, (slot) * STAGE_BYTES);                                                 \
    fetch_panels(to, KEY_PANELS, k + (at[K] + (key) * p.k_row), p.k_row, end - (key), p.depth);              \
    fetch_panels(to + VALUES_AT, VALUE_PANELS, v + (at[V] + (key) * p.v_row), p.v_row, end - (key), p.columns); \
    end_copies();                                                                                            \
} while (0)

    int key = span * p.span, slot = 0;
    FETCH(0, key);
    uint queries[DEPTH_STEPS][4];
    UNROLLED(step, DEPTH_STEPS) UNROLLED(i, 4) {
        const int query = QUERY(i % 2), column = COLUMN(2 * step + i / 2);
        queries[step][i] = query < p.queries && column < p.depth ? *(__global const uint *)(q + (at[Q] + query * p.q_row + column)) : 0;
    }

    // With no mask to add, the scale waits for the exponential. A total has only the lane's own keys until the end.
    const float to_exponent = (SCALES_FIRST ? 1 : numbers.SCALE) * M_LOG2E_F;
    float sums[VALUE_BLOCKS][4] = {{0}}, peaks[2] = {-FLT_MAX, -FLT_MAX}, totals[2] = {0};
    _Pragma("unroll 1") do {
        await_copies(0);
        publish_copies();
        barrier(CLK_LOCAL_MEM_FENCE);
        const Stage stage = stage_at(memory, slot * STAGE_BYTES);
        float scores[KEY_BLOCKS][4];
        start_scores(scores, queries, stage);
        slot ^= 1;
        if (key + KEYS < end) FETCH(slot, key + KEYS);
        finish_scores(scores);

        if (SCALES_FIRST) UNROLLED(j, KEY_BLOCKS) UNROLLED(i, 4) {
            const uint place = at[MASK] + min(QUERY(i / 2), p.queries - 1) * p.mask_row
                + min(key + COLUMN(j) + i % 2, end - 1) * p.mask_column;
            scores[j][i] = MASKED(scores[j][i] * numbers.SCALE, place);
        }
        if (key + KEYS > (p.causal ? min(row, end) : end)) UNROLLED(r, 2) {
            const int seen = (p.causal ? min(QUERY(r) + 1, end) : end) - key - COLUMN(0);
            UNROLLED(j, KEY_BLOCKS) UNROLLED(i, 2) if (8 * j + i >= seen) scores[j][2 * r + i] = -INFINITY;
        }

        uint weights[KEY_BLOCKS / 2][4];
        UNROLLED(r, 2) {
            float peak = peaks[r];
            UNROLLED(j, KEY_BLOCKS) peak = fmax(peak, fmax(scores[j][2 * r], scores[j][2 * r + 1]));
            UNROLLED(bit, 2) peak = fmax(peak, from_lane(peak, 1 << bit));
            const float shrinking = power_of_two((peaks[r] - peak) * to_exponent);
            peaks[r] = peak, totals[r] *= shrinking;
            UNROLLED(j, VALUE_BLOCKS) UNROLLED(i, 2) sums[j][2 * r + i] *= shrinking;
            UNROLLED(j, KEY_BLOCKS) {
                const float first = power_of_two((scores[j][2 * r] - peak) * to_exponent);
                const float second = power_of_two((scores[j][2 * r + 1] - peak) * to_exponent);
                totals[r] += first + second;
                weights[j / 2][j % 2 * 2 + r] = two_halves(first, second);
            }
        }
        add_values(sums, weights, stage + VALUES_AT);
    } while ((key += KEYS) < end);

    UNROLLED(r, 2) UNROLLED(bit, 2) totals[r] += from_lane(totals[r], 1 << bit);
    UNROLLED(r, 2) if (QUERY(r) < p.queries) {
        const float factor = gain(totals[r], numbers);
        __global float *summary = summaries + ((matrix * p.queries + QUERY(r)) * p.spans.value + span) * (p.columns + 2);
        UNROLLED(j, VALUE_BLOCKS) if (COLUMN(j) < p.columns) {
            const float2 own = isnan(totals[r]) ? 0 : (float2)(sums[j][2 * r], sums[j][2 * r + 1]);
            if (HAS_SPANS) vstore2(own, 0, summary + COLUMN(j));
            else *(__global uint *)(y + (at[Y] + QUERY(r) * p.y_row + COLUMN(j))) = two_halves(own.x * factor, own.y * factor);
        }
        if (HAS_SPANS && COLUMN(0) == 0) summary[p.columns] = peaks[r], summary[p.columns + 1] = totals[r];
    }
}
