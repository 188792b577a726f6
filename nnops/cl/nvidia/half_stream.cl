// The `Stream` of `tensor_attention.cl` in float16. Keys and values are copied straight into a stage.

INLINE void load_queries(Step *queries, Matrix q) {
    uint words[2][CEILING(KEY_CHUNKS, 4)][4];
    UNROLLED(r, 2) UNROLLED(n, CEILING(KEY_CHUNKS, 4)) vstore4(load_piece(q, OWN_ROW(r), 32 * n + LANE % 4 * 8), 0, words[r][n]);
    UNROLLED(r, 2) UNROLLED(n, CEILING(KEY_CHUNKS, 4)) transpose_in_quad(words[r][n]);
    UNROLLED(r, 2) UNROLLED(j, KEY_CHUNKS) queries[j / 2][0][j % 2 * 2 + r] = words[r][j / 4][j % 4];
}

typedef struct { Matrix keys, values; Stage stages; } Stream;

INLINE void fetch(Stream *stream, int slot, int key) {
    start_copy(STAGE(stream, slot), KEY_PANELS, from(stream->keys, key, 0));
    start_copy(STAGE(stream, slot), VALUE_PANELS, from(stream->values, key, 0));
    end_copies();
}

INLINE void start_stream(Stream *stream, int key, Step *queries, Matrix q, Scoring *s, __local uint *sizes) {
    fetch(stream, 0, key);  // even if the queries see no key of this span: stale values may be NaN, which no weight cancels
    load_queries(queries, q);
}

INLINE void await_block(Stream *stream) {
    await_copies(0);
    publish_copies();
}

INLINE void while_scoring(Stream *stream, int slot, int key) {
    if (key + KEYS < stream->keys.rows) fetch(stream, slot ^ 1, key + KEYS);
}

INLINE void add_values(Running *running, Step *weights, Stream *stream, int slot, int key, int keys) {
    start_blocks(running->sums, VALUE_CHUNKS, weights, keys / 16, STAGE(stream, slot), VALUE_PANELS, true, true);
    finish_blocks(running->sums, VALUE_CHUNKS);
}

#define finish_row(running, r, stream, q, key, s)
