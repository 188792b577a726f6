// Normalisation of rows of floats that a reduction group holds in its registers, in PIECES of WIDTH neighbours to a lane.
// It is normalize_held.cl without branches, so that all of a lane's loads are in flight at once: a piece beyond the row's
// end is the last one again, and counts for nothing. A row is a map of the ROW_INPUTS: see row_inputs.py.

COMPUTE

#define PLACE(piece) (((piece) * p.lanes + member.lane) * WIDTH)
#define IS_INSIDE(piece) (PLACE(piece) < p.size)
#define COLUMN(piece) min(PLACE(piece), (uint)p.size - WIDTH)
#define LOAD_AFFINE(piece) do {                                                            \
    if (HAS_SCALE) load_run(float, scales[piece], scale + p.scale_offset + COLUMN(piece)); \
    if (HAS_BIAS) load_run(float, biases[piece], bias + p.bias_offset + COLUMN(piece));    \
} while (0)
#define ADD_UP(total, value) UNROLLED(piece, PIECES) { \
    float part = -0.0f;                                \
    UNROLLED(i, WIDTH) part += (value);                \
    total += IS_INSIDE(piece) ? part : 0;              \
}
#define PICKED(row) clamped_index(indices[p.indices_offset + (row)], p.choices)

KERNEL normalize_rows(__global y_t *y, ROW_INPUTS, __global const float *scale, __global const float *bias,
                      ROW_SCALARS const float eps, const Sizes p) {
    __local float slots[4][GROUP];
    const Member member = {get_local_id(0) >> p.near.shift, get_local_id(0) & (p.lanes - 1)};
    const uint number = get_group_id(0) * p.outputs.value + member.output;
    uint rest = min(number, p.sets - 1u);
    DECLARE_STARTS

    float run[PIECES][WIDTH], terms[PIECES][WIDTH], scales[PIECES][WIDTH], biases[PIECES][WIDTH];
    UNROLLED(piece, PIECES) {
        LOAD_OPERANDS(COLUMN(piece))
        UNROLLED(i, WIDTH) run[piece][i] = PIECE_ELEMENT(COLUMN(piece), i);
    }
    // Early, the scale and the bias cost no second wait. Late, they leave registers for more rows at a time.
    if (LOADS_EARLY) UNROLLED(piece, PIECES) LOAD_AFFINE(piece);

    float centre = CENTRE_IS_MAXIMUM ? LOWEST : 0, total = 0;
#if CENTRE_IS_MAXIMUM
    UNROLLED(piece, PIECES) UNROLLED(i, WIDTH) centre = fmax(centre, run[piece][i]);
    ALL_REDUCE_NUMBER(slots[0], slots[1], member, centre, fmax);
#elif CENTRE_IS_MEAN
    const float pivot = PIVOT(ROW_ELEMENT, (uint)p.size);
    ADD_UP(centre, run[piece][i] -= pivot);
    ALL_REDUCE_NUMBER(slots[0], slots[1], member, centre, add);
    centre /= p.size;
#endif
    ADD_UP(total, terms[piece][i] = term(run[piece][i] -= centre));
    ALL_REDUCE_NUMBER(slots[2], slots[3], member, total, add);

    const float gain = factor(total, p.size, eps);
    UNROLLED(piece, PIECES) if (number < p.sets && IS_INSIDE(piece)) {
        if (!LOADS_EARLY) LOAD_AFFINE(piece);
        float results[WIDTH];
        UNROLLED(i, WIDTH) {
            const float plain = result(run[piece][i], terms[piece][i], gain);
            results[i] = plain * (HAS_SCALE ? scales[piece][i] : 1) + (HAS_BIAS ? biases[piece][i] : -0.0f);
        }
        store_run(y_t, results, y + (p.y_offset + number * p.size + PLACE(piece)));
    }
}
