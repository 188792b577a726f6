// Transforms lines that fit in local memory, by Stockham's algorithm: each stage reads butterflies into registers and
// writes them back in a new order, after the last of which the spectrum is in its natural one. The radices come from a
// table, so that one program serves every length. p.lanes work-items share a line, and each holds about POINTS points.
//
// A longer transform is a matrix of p.length rows and p.columns columns. This kernel transforms each column as a line,
// rotates the result, and leaves the rows to a later pass.

#define BUTTERFLIES(radix) ((POINTS + (radix) - 1) / (radix))
#define MOST_POINTS (7 * BUTTERFLIES(7))
#define EACH_RADIX(action) case 16: action(16); break; case 8: action(8); break; case 4: action(4); break; \
    case 2: action(2); break; case 3: action(3); break; case 5: action(5); break; case 7: action(7); break
#define LOADS 8  // in flight at once
#define STORES 4
enum { COMPLEX, FROM_REAL, TO_REAL };

// Where point j lies in its line. A gap after each 16 points keeps strides of 16 from meeting in one bank. The plan asks
// for gaps only if all other strides are multiples of 16, so that SLOT(j + stride) is SLOT(j) + SLOT(stride).
#define SLOT(j, gap_shift) ((j) + ((j) >> (gap_shift)))

INLINE void read_butterflies(point_t *v, const int radix, __local const point_t *line, __global const point_t *twiddles,
                             uint lane, uint lanes, uint span, Divisor done, uint gap_shift) {
    UNROLLED(turn, BUTTERFLIES(radix)) {
        uint index = lane + turn * lanes;
        if (index < span) {
            point_t *points = v + turn * radix;
            UNROLLED(r, radix) points[r] = line[SLOT(index, gap_shift) + r * SLOT(span, gap_shift)];
            const uint frequency = split_off(&index, done);
            if (done.value > 1)
                UNROLLED(r, radix - 1) points[r + 1] = times(points[r + 1], twiddles[r * done.value + frequency]);
            butterfly(points, radix);
        }
    }
}

INLINE void write_butterflies(const point_t *v, const int radix, __local point_t *line, uint lane, uint lanes, uint span,
                              Divisor done, uint gap_shift) {
    UNROLLED(turn, BUTTERFLIES(radix)) {
        const uint index = lane + turn * lanes, first = index + quotient(index, done) * done.value * (radix - 1);
        if (index < span) UNROLLED(r, radix)
            line[SLOT(first, gap_shift) + r * SLOT(done.value, gap_shift)] = v[turn * radix + OUTPUT_PLACE(radix, r)];
    }
}

// One output of a stage whose radix is a larger prime, as a plain sum. Its twiddles are all the (radix * done)-th roots.
static point_t summed(__local const point_t *line, __global const point_t *twiddles, uint output, uint radix, uint span,
                      uint done, uint gap_shift) {
    const uint period = radix * done, frequency = output % period;
    uint source = output / period * done + frequency % done, exponent = 0;
    point_t sum = line[SLOT(source, gap_shift)];
    for (uint r = 1; r < radix; r++) {
        source += span, exponent += frequency;
        exponent -= exponent < period ? 0 : period;
        sum += times(line[SLOT(source, gap_shift)], twiddles[exponent]);
    }
    return sum;
}

// One stage is these two, with a barrier between them.
PHASE void read_stage(point_t *v, __local const point_t *line, __global const point_t *roots, __global const Stage *stage,
                      uint lane, const Sizes p) {
    const Divisor done = {stage->done.value, stage->done.multiplier, stage->done.shift};
    __global const point_t *twiddles = roots + stage->first_twiddle;
    switch (stage->radix) {
#define READ(radix) read_butterflies(v, radix, line, twiddles, lane, p.lanes, stage->span, done, p.gap_shift)
        EACH_RADIX(READ);
        default: UNROLLED(i, POINTS) if (lane + i * p.lanes < p.length)
            v[i] = summed(line, twiddles, lane + i * p.lanes, stage->radix, stage->span, done.value, p.gap_shift);
    }
}

PHASE void write_stage(const point_t *v, __local point_t *line, __global const Stage *stage, uint lane, const Sizes p) {
    const Divisor done = {stage->done.value, stage->done.multiplier, stage->done.shift};
    switch (stage->radix) {
#define WRITE(radix) write_butterflies(v, radix, line, lane, p.lanes, stage->span, done, p.gap_shift)
        EACH_RADIX(WRITE);
        default: UNROLLED(i, POINTS) if (lane + i * p.lanes < p.length) line[SLOT(lane + i * p.lanes, p.gap_shift)] = v[i];
    }
}

// See `untangle`. It does so if the transform has this form. The real signal's spectrum has one point more than the line.
PHASE void untangle_line(__local point_t *line, __global const point_t *roots, uint lane, uint form, const Sizes p) {
    if (p.form == form) for (uint k = lane; k <= p.length / 2; k += p.lanes) {
        const uint mirror = p.length - k;
        point_t low = line[SLOT(k, p.gap_shift)], high = k || form == TO_REAL ? line[SLOT(mirror, p.gap_shift)] : low;
        if (k == 0 && form == TO_REAL) low.y = high.y = 0;
        untangle(&low, &high, root_power(roots, p.root_bits, k));
        line[SLOT(k, p.gap_shift)] = low;
        if (mirror != k) line[SLOT(mirror, p.gap_shift)] = high;
    }
}

// `origin` is the tile's first line on the three axes, and how many lines it has.
#define ALONG(steps) ((origin.x + line) * steps[0] + origin.y * steps[1] + origin.z * steps[2])
#define FIND_FIRST(transfer)                                                                      \
    const uint turns = item < transfer.items ? transfer.turns : 0, low = split_off(&item, transfer.width); \
    uint line = transfer.is_across ? low : item, point = transfer.is_across ? item : low;         \
    const int advance = transfer.line_advance * transfer.steps[0] + transfer.point_advance * transfer.point_step; \
    int at = ALONG(transfer.steps) + point * transfer.point_step
#define IS_INSIDE(transfer) (line < origin.w && point < transfer.points)
#define ADVANCE(transfer) line += transfer.line_advance, point += transfer.point_advance
#define IN_TILE tile[line * p.pitch + SLOT(point, p.gap_shift)]

PHASE void load_tile(__local point_t *tile, __global const point_t *x, uint item, uint4 origin, const Sizes p) {
    FIND_FIRST(p.load);
    for (uint turn = 0; turn < turns; turn += LOADS) {
        point_t loaded[LOADS];
        const uint first_line = line, first_point = point;
        UNROLLED(i, LOADS) {
            loaded[i] = 0;
            if (IS_INSIDE(p.load) && point * p.columns + ALONG(p.column.by_axis) < p.available) loaded[i] = x[at];
            ADVANCE(p.load), at += advance;
        }
        line = first_line, point = first_point;
        UNROLLED(i, LOADS) {
            if (IS_INSIDE(p.load)) IN_TILE = p.conjugates ? conjugate(loaded[i]) : loaded[i];
            ADVANCE(p.load);
        }
    }
}

// Point k of column c is rotated by the (k * c)-th power of the root. The plan then keeps each work-item to one line.
PHASE void store_tile(__global point_t *y, __local const point_t *tile, __global const point_t *roots, point_t scale,
                      uint item, uint4 origin, const Sizes p) {
    FIND_FIRST(p.store);
    const uint column = line < origin.w ? ALONG(p.column.by_axis) : 0;
    point_t further[STORES];
    if (column) UNROLLED(i, STORES)
        further[i] = root_power(roots, p.root_bits, min(i * p.store.point_advance, p.length - 1u) * column);
    for (uint turn = 0; turn < turns; turn += STORES) {
        const point_t rotation = column ? root_power(roots, p.root_bits, min(point, p.length - 1u) * column) : 0;
        UNROLLED(i, STORES) {
            if (IS_INSIDE(p.store)) y[at] = column ? times(IN_TILE, times(rotation, further[i])) : IN_TILE * scale;
            ADVANCE(p.store), at += advance;
        }
    }
}

KERNEL fourier_pass(__global point_t *y, __global const point_t *x, __global const point_t *roots,
                    __global const Stage *stages, const point_t scale, const Sizes p) {
    __local point_t tile[SLOTS_PER_ITEM * GROUP];
    uint outer = get_group_id(0), high = get_local_id(0);
    const uint first_line = split_off(&outer, p.tiles) * p.tile_lines, middle = split_off(&outer, p.middle);
    const uint4 origin = (uint4)(first_line, middle, outer, min((uint)p.tile_lines, p.lines - first_line));
    const uint low = split_off(&high, p.width), own_line = p.is_across ? low : high, own_lane = p.is_across ? high : low;
    const uint lane = own_line < origin.w && own_lane < p.lanes ? own_lane : p.length + 1;  // which finds nothing to do
    __local point_t *line = tile + min(own_line, origin.w - 1) * p.pitch;

    load_tile(tile, x + p.x_offset, get_local_id(0), origin, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    untangle_line(line, roots, lane, TO_REAL, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint s = 0; s < p.stages; s++) {
        point_t v[MOST_POINTS];
        read_stage(v, line, roots, stages + s, lane, p);
        barrier(CLK_LOCAL_MEM_FENCE);
        write_stage(v, line, stages + s, lane, p);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    untangle_line(line, roots, lane, FROM_REAL, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    store_tile(y + p.y_offset, tile, roots, scale, get_local_id(0), origin, p);
}
