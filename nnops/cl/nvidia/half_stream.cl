// The operands of `tensor_attention.cl` in float16. Keys and values are copied straight into a ring of stages.

INLINE void load_queries(Step *queries, Matrix q) {
    uint words[2][CEILING(KEY_CHUNKS, 4)][4];
    UNROLLED(r, 2) UNROLLED(n, CEILING(KEY_CHUNKS, 4)) vstore4(load_piece(q, OWN_ROW(r), 32 * n + LANE % 4 * 8), 0, words[r][n]);
    UNROLLED(r, 2) UNROLLED(n, CEILING(KEY_CHUNKS, 4)) transpose_in_quad(words[r][n]);
    UNROLLED(r, 2) UNROLLED(j, KEY_CHUNKS) queries[j / 2][0][j % 2 * 2 + r] = words[r][j / 4][j % 4];
}

typedef struct { Matrix keys, values; Stage stages; } Stream;

INLINE void fetch(Stream *stream, int slot, int key) {
    if (key < stream->keys.rows) {
        start_copy(stream->stages + slot * STAGE_BYTES, KEY_PANELS, from(stream->keys, key, 0));
        start_copy(stream->stages + slot * STAGE_BYTES, VALUE_PANELS, from(stream->values, key, 0));
    }
    end_copies();
}

INLINE void start_stream(Stream *stream, int key, Step *queries, Matrix q, Scoring *s, __local uint *sizes) {
    UNROLLED(slot, STAGES - 1) fetch(stream, slot, key + slot * KEYS);
    load_queries(queries, q);
}

INLINE void await_block(Stream *stream) {
    await_copies(STAGES - 2);
    publish_copies();
}

INLINE void while_scoring(Stream *stream, int slot, int key) {
    fetch(stream, slot ? slot - 1 : STAGES - 1, key + (STAGES - 1) * KEYS);
}

INLINE void add_values(Running *running, Step *weights, Stream *stream, int slot, int key, int keys) {
    start_blocks(running->sums, VALUE_CHUNKS, weights, keys / 16, stream->stages + slot * STAGE_BYTES, VALUE_PANELS, true, true);
    finish_blocks(running->sums, VALUE_CHUNKS);
}

#define finish_row(running, r, stream, q, key, s)
