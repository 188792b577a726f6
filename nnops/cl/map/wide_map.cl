// A map with halves, whose rows are whole pieces of WIDTH elements. One by one, a GPU can't move halves as fast as its
// memory could. A work-item takes one piece.

#define AT(stream) (int)at[stream]

FUNCTION

KERNEL wide_map(__global y_t *y, INPUTS, const Sizes p) {
    if (get_global_id(0) >= p.walk.units) return;
    uint at[STREAMS] = {0};
    LOCATE(p.walk, get_global_id(0), at);

    DECLARE_PIECES
    LOAD_PIECES
    float results[WIDTH];
    UNROLLED(k, WIDTH) results[k] = compute(ELEMENTS(k));
    store_run(y_t, results, y + (p.y_offset + AT(2)));
}
