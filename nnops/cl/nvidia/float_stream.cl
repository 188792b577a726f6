// The `Stream` of `tensor_attention.cl` in float32. An operand is multiplied as a half, or with SPLITS as two: the
// nearest and the rest. Keys and values pass through registers on their way into a stage.
//
// Powers of two bring them into range. The largest of a work-group's queries becomes about TOP, and the keys are
// multiplied by its size, as scores need only absolute accuracy. Weights are at most TOP, and the largest value so far
// becomes about TOP. What overflows gives NaN, and what underflows matters only to a result that is far smaller than
// the largest value. Either way the row is worked out again.

#define LEAST_SIZE 0x1p-112f  // TOP / LEAST_SIZE is finite

INLINE float load_float(Matrix m, int row, int column) { return is_within(m, row, column) ? as_float(*element(m, row, column)) : 0; }

INLINE float2 load_pair(Matrix m, int row, int column) {
    if (m.is_gathered) return (float2)(load_float(m, row, column), load_float(m, row, column + 1));
    return is_within(m, row, column) ? *(__global const float2 *)element(m, row, column) : 0;
}

// Rows beyond the matrix keep what they had, which is zeros or earlier rows. Their weights will be zero.
INLINE void load_rows(float4 *pieces, Panels panels, Matrix m) {
    EACH_PIECE(n, panels) {
        const Piece at = own_piece(panels, n, m);
        if (m.is_gathered) pieces[n] = at.exists ? as_float4(load_piece(m, at.row, at.column)) : 0;
        else if (at.exists & at.is_within) pieces[n] = *(__global const float4 *)at.address;
    }
}

INLINE float over_size(float size) { return as_float(as_uint(TOP) + as_uint(1.0f) - as_uint(size)); }

INLINE float larger_size(float size, float2 pair) { return fmax(size, fmax(fabs(pair.x), fabs(pair.y))); }

// The power of two at or below the largest of all the work-items' sizes. A barrier must come before `slots` are reused.
INLINE float common_size(float own, __local uint *slots) {
    const uint in_warp = largest_in_warp(as_uint(own));
    if (LANE == 0) slots[WARP] = in_warp;
    barrier(CLK_LOCAL_MEM_FENCE);
    return as_float(largest_in_warp(slots[LANE % (GROUP / 32)]) & as_uint(INFINITY));
}

// Returns their size.
INLINE float load_scaled_queries(Step *queries, Matrix q, float scale, __local uint *slots) {
    float2 pairs[DEPTH_STEPS][4];
    float size = LEAST_SIZE;
    UNROLLED(step, DEPTH_STEPS) UNROLLED(i, 4) pairs[step][i] = load_pair(q, OWN_ROW(i % 2), OWN_COLUMN(2 * step + i / 2));
    UNROLLED(step, DEPTH_STEPS) UNROLLED(i, 4) size = larger_size(size, pairs[step][i] *= scale);
    size = common_size(size, slots);
    UNROLLED(step, DEPTH_STEPS) UNROLLED(i, 4) split_pair(queries[step], i, pairs[step][i] * over_size(size));
    return size;
}

INLINE void store_scaled_rows(Stage to, Panels panels, const float4 *pieces, float factor) {
    EACH_PIECE(n, panels) {
        const Piece at = own_piece(panels, n, (Matrix){0});  // only for its place
        Step parts;
        split_pair(parts, 0, pieces[n].lo * factor);
        split_pair(parts, 1, pieces[n].hi * factor);
        // A low part does this by itself. Otherwise a key that overflows could get a score of -inf, and go unnoticed.
        if (!SPLITS) UNROLLED(i, 2) parts[0][i] = with_nan_for_infinity(parts[0][i]);
        if (at.exists) UNROLLED(part, PARTS) store_half_chunk(to + part * PART_BYTES + at.place, parts[part][0], parts[part][1]);
    }
}

typedef struct {
    Matrix keys, values;
    Stage stages;
    float4 next_keys[PIECES(KEYS, KEY_CHUNKS)], next_values[PIECES(KEYS, VALUE_CHUNKS)];
    float query_size, value_size, value_shrinking;
    __local uint *sizes;
} Stream;

INLINE void fetch(Stream *stream, int key) {
    load_rows(stream->next_keys, KEY_PANELS, from(stream->keys, key, 0));
    load_rows(stream->next_values, VALUE_PANELS, from(stream->values, key, 0));
}

// Stores the block that has been fetched, if it `exists`, and fetches the one that starts at `key`.
INLINE void advance(Stream *stream, Stage to, int key, bool exists) {
    float size = stream->value_size;
    if (exists) {
        store_scaled_rows(to, KEY_PANELS, stream->next_keys, stream->query_size);
        UNROLLED(n, PIECES(KEYS, VALUE_CHUNKS)) size = larger_size(larger_size(size, stream->next_values[n].lo), stream->next_values[n].hi);
    }
    size = common_size(size, stream->sizes);
    if (!exists) return;
    stream->value_shrinking = stream->value_size * over_size(size) * (1 / TOP), stream->value_size = size;
    store_scaled_rows(to, VALUE_PANELS, stream->next_values, over_size(size));
    publish_copies();
    if (key < stream->keys.rows) fetch(stream, key);
}

INLINE void start_stream(Stream *stream, int key, Step *queries, Matrix q, Scoring *s, __local uint *sizes) {
    fetch(stream, key);
    stream->query_size = load_scaled_queries(queries, q, s->scale, sizes + GROUP / 32), s->scale = 1 / TOP;
    stream->value_size = LEAST_SIZE, stream->sizes = sizes;
    advance(stream, STAGE(stream, 0), key + KEYS, true);
}

#define await_block(stream)
#define while_scoring(stream, slot, key)

// Tensor cores round their sums towards zero, which would add up, so each block is summed apart.
INLINE void add_values(Running *running, Step *weights, Stream *stream, int slot, int key, int keys) {
    Block added[VALUE_CHUNKS];
    start_blocks(added, VALUE_CHUNKS, weights, keys / 16, STAGE(stream, slot), VALUE_PANELS, true, false);
    UNROLLED(r, 2) running->shrinking[r] *= stream->value_shrinking;
    if (keys == KEYS) advance(stream, STAGE(stream, slot ^ 1), key + 2 * KEYS, key + KEYS < stream->keys.rows);
    finish_blocks(added, VALUE_CHUNKS);
    UNROLLED(j, VALUE_CHUNKS) UNROLLED(i, 4) running->sums[j][i] = fma(running->sums[j][i], running->shrinking[i / 2], added[j][i]);
}

// Query `r` by plain dot products.
INLINE void repair(Running *running, int r, Matrix q, Matrix k, Matrix v, int key, Scoring s) {
    const float4 numbers = s.numbers;
    float peak = -FLT_MAX, total = 0;
    UNROLLED(j, VALUE_CHUNKS) UNROLLED(i, 2) running->sums[j][2 * r + i] = 0;
    _Pragma("unroll 1") for (; key < s.ends[r]; key++) {
        float score = 0;
        _Pragma("unroll 1") for (int term = 0; term < q.columns; term += PIECE)
            score += dot(as_float4(load_piece(q, OWN_ROW(r), term)) * numbers.SCALE, as_float4(load_piece(k, key, term)));
        score = MASKED(score, s.mask[r][key * s.mask_step]);
        const float higher = fmax(peak, score), shrinking = UNLESS_NAN(exp(peak - higher)), weight = exp(score - higher);
        peak = higher, total = total * shrinking + weight;
        UNROLLED(j, VALUE_CHUNKS) UNROLLED(i, 2)
            running->sums[j][2 * r + i] = running->sums[j][2 * r + i] * shrinking + weight * load_float(v, key, OWN_COLUMN(j) + i);
    }
    running->peaks[r] = peak, running->totals[r] = total;
}

// Undoes the scaling of a query's sums, or works them out again from `key` on.
INLINE void finish_row(Running *running, int r, const Stream *stream, Matrix q, int key, Scoring s) {
    float size = 0;
    UNROLLED(j, VALUE_CHUNKS) UNROLLED(i, 2) {
        size += fabs(running->sums[j][2 * r + i]);
        running->sums[j][2 * r + i] *= stream->value_size * (1 / TOP / TOP);
    }
    size = quad_sum(size);
    const bool is_sound = size < INFINITY && size >= running->totals[r] * (stream->value_size > LEAST_SIZE);
    running->totals[r] *= 1 / TOP;
    if (!is_sound && OWN_ROW(r) < q.rows) repair(running, r, q, stream->keys, stream->values, key, s);
}
