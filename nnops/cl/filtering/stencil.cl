// One window of a correlation, a mean or an extreme.

#pragma OPENCL FP_CONTRACT OFF  // SciPy rounds each product

COMBINE
ROUNDED

// Sums of products. Paired taps come as the centre, and then each one with its mirror image.
#define CORRELATION(name, real, multiply_add)                                                                      \
    INLINE void name(real *totals, __global const x_t *x, __global const int *table, __global const real *weights, \
                     const Axes axes, const Place *place, int taps, int pairing, value_t cval) {                   \
        value_t values[RUN], mirrored[RUN];                                                                        \
        read_tap(values, x, table, axes, place, 0, cval);                                                          \
        UNROLLED(i, RUN) totals[i] = values[i] * weights[0];                                                       \
        for (int tap = 1; tap < taps; tap++) {                                                                     \
            read_tap(values, x, table, axes, place, pairing ? 2 * tap - 1 : tap, cval);                            \
            if (pairing) {                                                                                         \
                read_tap(mirrored, x, table, axes, place, 2 * tap, cval);                                          \
                UNROLLED(i, RUN) values[i] = fma(mirrored[i], (value_t)pairing, values[i]);                        \
            }                                                                                                      \
            UNROLLED(i, RUN) totals[i] = multiply_add((real)values[i], weights[tap], totals[i]);                   \
        }                                                                                                          \
    }
#define unfused(a, b, c) ((a) * (b) + (c))

#if IS_CORRELATION && IS_DOUBLE
CORRELATION(totals_of, double, unfused)
#elif IS_CORRELATION
CORRELATION(totals_of, float, fma)
#else
INLINE void totals_of(value_t *totals, __global const x_t *x, __global const int *table,
                      __global const value_t *weights, const Axes axes, const Place *place, int taps, int pairing,
                      value_t cval) {
    UNROLLED(i, RUN) totals[i] = IDENTITY;
    for (int tap = 0; tap < taps; tap++) {
        value_t values[RUN];
        bool is_decided = IS_BOOLEAN;
        read_tap(values, x, table, axes, place, tap, cval);
        UNROLLED(i, RUN) {
            totals[i] = combine(totals[i], IS_WEIGHTED ? (value_t)(values[i] + weights[tap]) : values[i]);
            is_decided &= totals[i] != IDENTITY;
        }
        if (is_decided) break;
    }
}
#endif
#if CHECKS
CORRELATION(correlate_precisely, double, unfused)
#endif

INLINE value_t finished(value_t total, int taps) {
#if IS_MEAN
    // OpenCL's float division may be a bit or two off, which would truncate a whole quotient to the one below.
    const value_t count = taps, guess = total / count;
    return IS_DOUBLE || !isfinite(guess) ? guess : guess + fma(-guess, count, total) / count;
#else
    return total;
#endif
}

#if !IS_WEIGHTED
// The first tap of the window at a place along the line that begins at `start`.
INLINE value_t read_along(__global const x_t *x, __global const int *table, const Axis axis, int start, int at,
                          value_t cval) {
    const int found = source(table, axis, at - axis.before);
    return found < 0 ? cval : LOAD(start + found * axis.stride);
}

// Van Herk's algorithm, for a long box along one axis: a work-item takes as many outputs as the box has taps. Each
// window is the end of one block of inputs and the start of the next, so it needs one running total of each.
INLINE void run_along(__global y_t *y, __global const x_t *x, __global const int *table, __global value_t *ends,
                      const Axis axis, int step, int start, int first, int taps, value_t cval) {
    const int outputs = min(taps, (axis.size - first + step - 1) / step);
    value_t total = IDENTITY;
    for (int i = taps - 1; i >= 0; i--) {
        total = combine(total, read_along(x, table, axis, start, first + i * step, cval));
        if (i < outputs) ends[start + (first + i * step) * axis.stride] = total;
    }
    STORE(start + first * axis.stride, rounded(finished(total, taps)));
    total = IDENTITY;
    for (int i = 1; i < outputs; i++) {
        const int index = start + (first + i * step) * axis.stride;
        total = combine(total, read_along(x, table, axis, start, first + (taps - 1 + i) * step, cval));
        STORE(index, rounded(finished(combine(ends[index], total), taps)));
    }
}
#endif

// `extra` has the weights in float64 for a kernel that CHECKS, and is the running totals' memory for a long box.
KERNEL stencil(__global y_t *y, __global const x_t *x, __global const value_t *weights, __global const int *table,
               __global extra_t *extra, const value_t cval, const Sizes p) {
    y += p.y_offset, x += p.x_offset, weights += p.weights_offset;
#if !IS_WEIGHTED
    if (p.lines) {
        uint item = get_global_id(0);
        const int inner = split_off(&item, p.inner), phase = split_off(&item, p.step), block = split_off(&item, p.blocks);
        const int first = block * p.taps * p.step.value + phase, start = item * p.long_axis.size * p.inner.value + inner;
        if (item < p.lines)
            run_along(y, x, table, extra, p.long_axis, p.step.value, start, first, p.taps, cval);
        return;
    }
#endif
    Place place;
    if (!find_place(&place, get_global_id(0), p.axes)) return;
    value_t totals[RUN];
    UNSWITCHED(place, totals_of(totals, x, table, weights, p.axes, &place, p.taps, p.pairing, cval));
#if CHECKS
    bool is_doubtful = false;
    UNROLLED(i, RUN) is_doubtful |= (int)(totals[i] - p.tolerance) != (int)(totals[i] + p.tolerance);
    if (is_doubtful) {
        double precise[RUN];
        correlate_precisely(precise, x, table, extra, p.axes, &place, p.taps, p.pairing, cval);
        UNROLLED(i, RUN) totals[i] = (int)precise[i];
    }
#endif
    const Axis rows = p.axes.each[1];
    UNROLLED(i, RUN)
        if (place.along[1] + i < rows.size) STORE(place.index + i * rows.stride, rounded(finished(totals[i], p.taps)));
}
