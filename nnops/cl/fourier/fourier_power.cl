// The pass of fourier_pass.cl for one LENGTH, a power of two from 32 to 4096, in about half the time. Its stages have radix
// 16, except the last. Before each stage and after the last, a work-item holds the points lane + i * LANES of its line. So
// it reads and writes global memory directly, and local memory only reorders the points between stages.

#define LANES (LENGTH / POINTS)
#define LINES (GROUP / LANES)
#define SLOT(j) ((j) + (j) / 16)
#define POINT(i) (lane + (i) * LANES)
#define ALONG(steps) ((first_line + line) * steps.by_axis[0] + middle * steps.by_axis[1] + outer * steps.by_axis[2])

// Neighbouring work-items take neighbouring lines, or neighbouring points of one, whichever are neighbours in memory.
#define TAKE_PLACE(is_across) (line = is_across ? item % LINES : item / LANES, lane = is_across ? item / LINES : item % LANES)

// Joins transforms of `done` points, `radix` at a time.
INLINE void stage(point_t *v, const int radix, const int done, __global const point_t *twiddles, uint lane) {
    const int turns = POINTS / radix;
    UNROLLED(turn, turns) {
        point_t points[POINTS];
        UNROLLED(r, radix) {
            points[r] = v[turn + r * turns];
            if (r > 0 && done > 1) points[r] = times(points[r], twiddles[(r - 1) * done + POINT(turn) % done]);
        }
        butterfly(points, radix);
        UNROLLED(r, radix) v[turn + r * turns] = points[OUTPUT_PLACE(radix, r)];
    }
}

INLINE void put_outputs(__local point_t *points, const point_t *v, const int done, uint lane) {
    UNROLLED(r, POINTS) points[SLOT(lane % done + lane / done * done * POINTS) + SLOT(r * done)] = v[r];
}

#define OWN_SLOT(i) tile[line * p.pitch + SLOT(lane) + SLOT((i) * LANES)]

KERNEL fourier_power(__global point_t *y, __global const point_t *x, __global const point_t *roots, const point_t scale,
                     const Sizes p) {
    __local point_t tile[SLOTS_PER_ITEM * GROUP];
    const uint item = get_local_id(0);
    uint outer = get_group_id(0), line, lane;
    const uint first_line = split_off(&outer, p.tiles) * LINES, middle = split_off(&outer, p.middle);
    __global const point_t *twiddles = roots + p.first_twiddle;
    point_t v[POINTS];

    TAKE_PLACE(p.loads_across);
    const int source = p.x_offset + ALONG(p.x_steps);
    const int available = first_line + line < p.lines ? p.available - ALONG(p.column) : 0;
#define LOAD(k) ((int)(k) * p.columns < available ? x[source + (int)(k) * p.x_point_step] : 0)
    UNROLLED(i, POINTS) v[i] = LOAD(POINT(i));
    UNROLLED(i, POINTS) {
        const point_t sign = (point_t)(1, p.conjugates ? -1 : 1);
        v[i] *= sign;
#if IS_TO_REAL
        point_t mirrored = LOAD(LENGTH - POINT(i)) * sign;
        if (POINT(i) == 0) v[i].y = mirrored.y = 0;
        untangle(v + i, &mirrored, roots[POINT(i)]);
#endif
    }

    stage(v, POINTS, 1, twiddles, lane);
    put_outputs(tile + line * p.pitch, v, 1, lane);
    barrier(CLK_LOCAL_MEM_FENCE);
    TAKE_PLACE(p.stores_across);
    UNROLLED(i, POINTS) v[i] = OWN_SLOT(i);
    stage(v, LANES < POINTS ? LANES : POINTS, POINTS, twiddles, lane);
#if LANES > POINTS
    barrier(CLK_LOCAL_MEM_FENCE);
    put_outputs(tile + line * p.pitch, v, POINTS, lane);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(i, POINTS) v[i] = OWN_SLOT(i);
    stage(v, LANES / POINTS, POINTS * POINTS, twiddles + (POINTS - 1) * POINTS, lane);
#endif
#if IS_FROM_REAL
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED(i, POINTS) OWN_SLOT(i) = v[i];
    barrier(CLK_LOCAL_MEM_FENCE);
#endif

    if (first_line + line >= p.lines) return;
    y += p.y_offset + ALONG(p.y_steps);
#if IS_FROM_REAL
    UNROLLED(i, POINTS) {
        point_t mirrored = tile[line * p.pitch + SLOT((LENGTH - POINT(i)) % LENGTH)];
        untangle(v + i, &mirrored, roots[POINT(i)]);
        if (POINT(i) == 0) y[LENGTH * p.y_point_step] = mirrored * scale;
    }
#elif !IS_TO_REAL
    if (p.columns > 1) {  // 16 rotations, as the products of two sets of four
        const uint column = ALONG(p.column);
        point_t near[4];
        UNROLLED(i, 4) near[i] = root_power(roots, p.root_bits, POINT(i) * column);
        UNROLLED(quarter, 4) {
            const point_t far = quarter ? root_power(roots, p.root_bits, 4 * quarter * LANES * column) : 0;
            UNROLLED(i, 4) v[4 * quarter + i] = times(v[4 * quarter + i], quarter ? times(near[i], far) : near[i]);
        }
    }
#endif
    UNROLLED(i, POINTS) y[POINT(i) * p.y_point_step] = v[i] * scale;
}
