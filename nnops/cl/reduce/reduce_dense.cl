// A reduction of the middle axis of a dense (images, length, columns) array of floats, with WIDTH neighbours in each load.
// They belong to as many results or, ALONG_ROWS, where there is one column, to the same. A reduction group shares such a
// unit of results, and each of its lanes has LOADS in flight. There are `splits` as in reduce.cl.

COMBINE
FINISH

#define RESULTS (ALONG_ROWS ? 1 : WIDTH)

typedef struct { float of[RESULTS]; } Totals;

static inline Totals combine_all(Totals a, Totals b) {
    UNROLLED(i, RESULTS) a.of[i] = combine(a.of[i], b.of[i]);
    return a;
}

KERNEL reduce_dense(__global const x_t *x, __global y_t *y, const Sizes p) {
    __local Totals slots[GROUP];
    const Member member = this_member(p);
    uint split = get_group_id(0);
    const uint unit = split_off(&split, p.groups) * p.outputs.value + member.output;
    uint image = min(unit, p.units - 1u);
    const uint column = split_off(&image, p.columns), step = p.columns.value * WIDTH;
    x += p.x_offset + image * p.length * step + column * WIDTH;

    Totals totals;
    UNROLLED(i, RESULTS) totals.of[i] = IDENTITY;
    for (uint first = split * LOADS * p.lanes + member.lane; first < p.length; first += p.splits * LOADS * p.lanes) {
        float terms[LOADS][WIDTH];  // beyond the end it reads the last again, so no load waits for a branch
        UNROLLED(k, LOADS) load_run(x_t, terms[k], x + min(first + k * p.lanes, p.length - 1u) * step);
        UNROLLED(k, LOADS - 1) UNROLLED(i, WIDTH)
            terms[0][i] = first + (k + 1) * p.lanes < p.length ? combine(terms[0][i], terms[k + 1][i]) : terms[0][i];
        if (ALONG_ROWS) UNROLLED(i, WIDTH - 1) terms[0][0] = combine(terms[0][0], terms[0][i + 1]);
        UNROLLED(i, RESULTS) totals.of[i] = combine(totals.of[i], terms[0][i]);
    }
    ALL_REDUCE(slots, member, totals, combine_all);
    if (member.lane || unit >= p.units) return;

#if ALONG_ROWS
    STORE(split * p.units + unit, totals.of[0]);
#else
    UNROLLED(i, RESULTS) totals.of[i] = finish(totals.of[i], p.terms);
    store_run(y_t, totals.of, y + (p.y_offset + (split * p.units + unit) * RESULTS));
#endif
}
