// A map with halves, whose rows are whole pieces of WIDTH elements. One by one, a GPU can't move halves as fast as its
// memory could. The walk's units are runs of RUN such pieces.

#define AT(stream, i) (int)STREAM(p.walk, at, stream, i)
#define FOR_PIECES UNROLLED(i, RUN) if (IN_BOUNDS(p.walk, at, i))

FUNCTION

KERNEL wide_map(__global y_t *y, INPUTS, const Sizes p) {
    if (get_global_id(0) >= p.walk.units) return;
    uint at[STREAMS] = {0};
    LOCATE(p.walk, get_global_id(0), at);

    DECLARE_PIECES
    FOR_PIECES { LOAD_PIECES(i) }
    FOR_PIECES {
        float results[WIDTH];
        UNROLLED(k, WIDTH) results[k] = compute(ELEMENTS(i, k));
        store_run(y_t, results, y + (p.y_offset + AT(2, i)));
    }
}
