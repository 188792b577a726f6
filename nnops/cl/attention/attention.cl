// Attention with a running softmax. A group has ROWS queries of one head, COLUMNS of their results, and a span of the
// keys, which it takes KEYS at a time: it multiplies the queries by the keys, turns those scores into weights in local
// memory, and multiplies the weights by the values.
// A weight is exp(score - peak), where the peak is the row's largest score so far, and at least LOWEST. So a row with
// nothing kept has a total of zero. A NaN goes into the total but not into the sums, and `gain` decides on such rows.
// With several spans, each leaves a row's sums, peak and total in `summaries`, for `merge_spans`.

#define KEYS (4 * ACROSS)
#define COLUMNS (4 * ACROSS * QUADS)
#define BLOCK_TERMS ((KEYS + TERMS - 1) / TERMS * TERMS)
enum { Y, Q, K, V, MASK };

KERNEL attention(__global item_t *restrict y, __global const item_t *q, __global const item_t *k,
                 __global const item_t *v, __global const mask_t *mask, __global value_t *summaries,
                 const value4 numbers, const Sizes p) {
    __local value4 left[TERMS * SLICE_QUADS(ROWS)], right[TERMS * SLICE_QUADS(COLUMNS)];
    __local value4 weights[BLOCK_TERMS * SLICE_QUADS(ROWS)], exchange[ACROSS][SLICE_QUADS(ROWS)];
    const uint item = get_local_id(0) % GROUP, across = item % ACROSS, down = item / ACROSS;
    uint matrix = get_group_id(0), at[OPERANDS] = {p.y_offset, p.q_offset, p.k_offset, p.v_offset, p.mask_offset};
    const uint column = split_off(&matrix, p.strips) * COLUMNS;
    const uint row = (p.bands.value - 1 - split_off(&matrix, p.bands)) * ROWS;  // if causal, the longest goes first
    const uint span = split_off(&matrix, p.spans);
    LOCATE(p.stack, matrix, at);
    const uint end = min((span + 1) * p.span, p.causal ? min(row + ROWS, (uint)p.keys) : (uint)p.keys);

    // Peaks and totals are held a quad of rows at a time. A total has only the work-item's own keys until the end.
    value4 sums[ITEM_ROWS][QUADS], peaks[ITEM_ROWS / 4], totals[ITEM_ROWS / 4];
    UNROLLED(i, ITEM_ROWS) UNROLLED(j, QUADS) sums[i][j] = 0;
    UNROLLED(i, ITEM_ROWS / 4) peaks[i] = LOWEST, totals[i] = 0;
    if (KEYS < BLOCK_TERMS) for (uint i = item; i < BLOCK_TERMS * SLICE_QUADS(ROWS); i += GROUP) weights[i] = 0;

    // Each loop runs at least once: a barrier that might be skipped multiplies the time that PoCL takes to compile.
    uint key = span * p.span;
    do {
        const int count = min((int)(end - key), KEYS);
        value_t next_q[LOADS(ROWS)] = {0}, next_k[LOADS(KEYS)] = {0}, next_v[LOADS(COLUMNS)] = {0};
#define FETCH_QUERIES_AND_KEYS(first)                                                                        \
    FETCH(next_q, ROWS, true, q, at[Q] + row * p.q_row + (first) * p.q_column, p.queries - row, p.q_row,     \
          p.depth - (first), p.q_column);                                                                    \
    FETCH(next_k, KEYS, true, k, at[K] + key * p.k_row + (first) * p.k_column, count, p.k_row,               \
          p.depth - (first), p.k_column)
#define FETCH_VALUES(first)                                                                                  \
    FETCH(next_v, COLUMNS, false, v, at[V] + (key + (first)) * p.v_row + column * p.v_column,                \
          p.columns - column, p.v_column, count - (first), p.v_row)

        value4 products[ITEM_ROWS][1];
        UNROLLED(i, ITEM_ROWS) products[i][0] = 0;
        FETCH_QUERIES_AND_KEYS(0);
        int first = 0;
        do {
            barrier(CLK_LOCAL_MEM_FENCE);
            UNROLLED(n, LOADS(ROWS)) next_q[n] *= numbers.SCALE;
            PUT(left, next_q, ROWS, true);
            PUT(right, next_k, KEYS, true);
            barrier(CLK_LOCAL_MEM_FENCE);
            FETCH_QUERIES_AND_KEYS(first + TERMS);
            MULTIPLY(products, left, right, 1);
        } while ((first += TERMS) < p.depth);
        FETCH_VALUES(0);

        // The scores, as a quad of rows for each of the work-item's four keys.
        value4 scores[ITEM_ROWS / 4][4];
        UNROLLED(i, ITEM_ROWS / 4) {
            value4 peak = peaks[i];
            UNROLLED(lane, 4) {
                value_t own[4];
                UNROLLED(r, 4) {
                    const uint query = row + OWN_ROW(4 * i + r), own_key = key + 4 * across + lane;
                    const bool is_seen = query < p.queries && own_key < end && (!p.causal || own_key <= query);
                    const uint place = at[MASK] + query * p.mask_row + own_key * p.mask_column;
                    own[r] = is_seen ? MASKED(LANE(products[4 * i + r][0], lane), mask[place]) : -INFINITY;
                }
                scores[i][lane] = (value4)(own[0], own[1], own[2], own[3]);
                peak = fmax(peak, scores[i][lane]);
            }
            exchange[across][down + i * DOWN] = peak;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED(i, ITEM_ROWS / 4) {
            value4 peak = peaks[i];
            UNROLLED(other, ACROSS) peak = fmax(peak, exchange[other][down + i * DOWN]);
            const value4 shrinking = UNLESS_NAN(exp(peaks[i] - peak));
            peaks[i] = peak, totals[i] *= shrinking;
            UNROLLED(r, 4) UNROLLED(j, QUADS) sums[4 * i + r][j] *= LANE(shrinking, r);
            UNROLLED(lane, 4) {
                const value4 weight = exp(scores[i][lane] - peak);
                totals[i] += weight;
                weights[(4 * across + lane) * SLICE_QUADS(ROWS) + down + i * DOWN] = UNLESS_NAN(weight);
            }
        }

        first = 0;
        do {
            barrier(CLK_LOCAL_MEM_FENCE);
            PUT(right, next_v, COLUMNS, false);
            barrier(CLK_LOCAL_MEM_FENCE);
            FETCH_VALUES(first + TERMS);
            MULTIPLY(sums, weights + first * SLICE_QUADS(ROWS), right, QUADS);
        } while ((first += TERMS) < count);
    } while ((key += KEYS) < end);

    UNROLLED(i, ITEM_ROWS / 4) exchange[across][down + i * DOWN] = totals[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(i, ITEM_ROWS / 4) {
        value4 total = 0;
        UNROLLED(other, ACROSS) total += exchange[other][down + i * DOWN];
        UNROLLED(r, 4) {
            const uint query = row + OWN_ROW(4 * i + r);
            const uint summary = ((matrix * p.queries + query) * p.spans.value + span) * (p.columns + 2);
            const value_t factor = gain(LANE(total, r), numbers);
            UNROLLED(j, QUADS) UNROLLED(lane, 4) {
                const uint own_column = column + 4 * OWN_QUAD(j) + lane;
                const value_t sum = LANE(sums[4 * i + r][j], lane);
                if (query < p.queries && own_column < p.columns) {
                    if (p.spans.value == 1) STORE(at[Y] + query * p.y_row + own_column * p.y_column, sum * factor);
                    else summaries[summary + own_column] = sum;
                }
            }
            if (p.spans.value > 1 && query < p.queries && column + across == 0)
                summaries[summary + p.columns] = LANE(peaks[i], r), summaries[summary + p.columns + 1] = LANE(total, r);
        }
    }
}
