// Attention on tensor cores, with a running softmax as in attention.cl.
//
// A warp has 16 queries. It keeps them, their scores for KEYS keys at a time, and their sums in registers. A block of
// scores is laid out as a product's left operand is, so the weights never leave their lanes. The keys and values
// pass through two stages, by way of the `Stream` for their dtype. The last TAIL keys or fewer, as a class token leaves
// them, get a narrower block.
// With HAS_SPANS, a work-group has one span of the keys, and leaves summaries for `merge_spans`.

enum { Y, Q, K, V, MASK };

// Takes so many keys from `key` on, which are on their way into the stage `slot`.
INLINE void attend(Running *running, Step *queries, Stream *stream, int slot, int key, int keys, Scoring s) {
    Block scores[KEYS / 8];
    Terms terms[KEYS / 8];
    load_mask(terms, key, keys, s);
    await_block(stream);
    barrier(CLK_LOCAL_MEM_FENCE);
    start_blocks(scores, keys / 8, queries, DEPTH_STEPS, STAGE(stream, slot), KEY_PANELS, false, false);
    if (keys == KEYS) while_scoring(stream, slot, key);
    finish_blocks(scores, keys / 8);

    Step weights[KEYS / 16];
    apply_masks(scores, terms, key, keys, s);
    weigh(weights, running, scores, keys, s);
    add_values(running, weights, stream, slot, key, keys);
}

KERNEL tensor_attention(__global bits_t *y, __global bits_t *q, __global bits_t *k, __global bits_t *v,
                        __global const mask_t *mask, __global float *summaries, const float4 numbers, const Sizes p) {
    __local uint4 memory[2 * STAGE_BYTES / 16] __attribute__((aligned(1024)));
    __local uint sizes[2 * GROUP / 32];  // for float32: each warp's largest value and query
    leave_registers_for(GROUPS_AT_ONCE);
    uint matrix = get_group_id(0), at[OPERANDS] = {p.y_offset, p.q_offset, p.k_offset, p.v_offset, p.mask_offset};
    const int row = (p.bands.value - 1 - split_off(&matrix, p.bands)) * ROWS;  // if causal, the longest goes first
    const int span = HAS_SPANS ? split_off(&matrix, p.spans) : 0, start = span * p.span;
    LOCATE(p.stack, matrix, at);
    const int seen_keys = p.causal ? min(row + ROWS, p.keys) : p.keys;
    const int end = HAS_SPANS ? min(start + p.span, seen_keys) : seen_keys;
    const Matrix own_queries = from((Matrix){q + at[Q], p.queries, p.depth, p.q_row, p.q_column, GATHERS}, row, 0);
    const Matrix keys = {k + at[K], end, p.depth, p.k_row, p.k_column, GATHERS};
    const Matrix values = {v + at[V], end, p.columns, p.v_row, p.v_column, GATHERS};

    Stream stream = {keys, values, stage_at(memory, 0)};
    Scoring s = {.mask_step = p.mask_column, .end = end, .scale = numbers.SCALE, .numbers = numbers};
    Step queries[DEPTH_STEPS];
    start_stream(&stream, start, queries, own_queries, &s, sizes);

    s.first_end = p.causal ? min(row + (int)WARP * 16, end) : end;
    UNROLLED(r, 2) {
        s.mask[r] = mask + (at[MASK] + min(row + OWN_ROW(r), p.queries - 1) * p.mask_row);
        s.ends[r] = p.causal ? min(row + OWN_ROW(r) + 1, end) : end;
    }
    Running running = {.peaks = {-FLT_MAX, -FLT_MAX}};
    int key = start, slot = 0;
    _Pragma("unroll 1") do {
        attend(&running, queries, &stream, slot, key, KEYS, s);
        slot ^= 1;
    } while ((key += KEYS) < end - TAIL);
    if (key < end) attend(&running, queries, &stream, slot, key, TAIL, s);
    // This never happens. Unless the queries are used after the loop, ptxas 13.0 may put the weights in their registers.
    if (p.depth < 0) UNROLLED(step, DEPTH_STEPS) UNROLLED(part, PARTS)
        store_chunk(stream.stages + 16 * (step * PARTS + part), queries[step][part]);

    const Matrix results = {y + at[Y], p.queries, p.columns, p.y_row, p.y_column, GATHERS};
    UNROLLED(r, 2) {
        running.totals[r] = quad_sum(running.totals[r]);
        finish_row(&running, r, &stream, own_queries, start, s);
        const float total = running.totals[r], factor = HAS_SPANS ? 1 : gain(total, numbers);
        UNROLLED(j, VALUE_CHUNKS) UNROLLED(i, 2) running.sums[j][2 * r + i] = (isnan(total) ? 0 : running.sums[j][2 * r + i]) * factor;
        if (!HAS_SPANS) store_row(from(results, row, 0), r, running.sums);
        else if (OWN_ROW(r) < own_queries.rows) {
            __global float *summary = summaries + ((matrix * p.queries + row + OWN_ROW(r)) * p.spans.value + span) * (p.columns + 2);
            UNROLLED(j, VALUE_CHUNKS) UNROLLED(i, 2) if (OWN_COLUMN(j) + i < p.columns)
                summary[OWN_COLUMN(j) + i] = running.sums[j][2 * r + i];
            if (OWN_COLUMN(0) == 0) summary[p.columns] = running.peaks[r], summary[p.columns + 1] = total;
        }
    }
}
