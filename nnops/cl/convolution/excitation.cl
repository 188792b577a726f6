// Squeeze-and-excite. A work-group has a part of one image: a slice of its channels, at a span of its pixels. It sees
// them as a table of SLOTS runs of WIDTH channels, p.lanes across and p.rows down, which steps down the span.
//
// The mean and the first layer are both linear, so a group that SQUEEZES takes its part through both, and leaves its
// share of each hidden unit's sum. One that EXCITES adds up its image's shares, works out the gates of its own
// channels, and applies them. A kernel that does both has the groups of an image wait for each other in between.

#define FOR_ITEMS(i, count) for (uint i = get_local_id(0); i < (count); i += GROUP)
#define FOR_SLOTS FOR_ITEMS(slot, SLOTS) if (slot < p.rows * p.lanes.value)
#define PLACE(row, lane) uint row = slot, lane = split_off(&row, p.lanes)
#define UNITS (WIDTH < BATCH ? WIDTH : BATCH)
#define CELLS (SLOTS * WIDTH + MAX_SLICE > MAX_HIDDEN ? SLOTS * WIDTH + MAX_SLICE : MAX_HIDDEN)

// Small images leave little but the waits for memory, so loads go out BATCH at a time. Any past the end repeat the first.
#define IN_BATCH(first, i, step, end) ((first) + (i) * (step) < (end))
#define OF_BATCH(first, i, step, end) (IN_BATCH(first, i, step, end) ? (first) + (i) * (step) : (first))

typedef struct { uint image, first_pixel, end_pixel, first_channel, channels; } Part;

INLINE Part part_at(uint index, const Sizes p) {
    const uint channel = split_off(&index, p.slices) * p.slice, pixel = split_off(&index, p.spans) * p.span;
    return (Part){index, pixel, min(pixel + p.span, (uint)p.pixels), channel, min(p.channels - channel, (uint)p.slice)};
}

// Whole quads, or neighbouring slots would wait for the same memory banks.
#if WIDTH > 1
#define store_cells(cells, slot, from) UNROLLED(i, WIDTH / 4) ((__local float4 *)(cells))[(slot) * (WIDTH / 4) + i] = vload4(i, from)
#define load_cells(to, cells, slot) UNROLLED(i, WIDTH / 4) vstore4(((__local float4 *)(cells))[(slot) * (WIDTH / 4) + i], i, to)
#else
#define store_cells(cells, slot, from) (cells)[slot] = *(from)
#define load_cells(to, cells, slot) *(to) = (cells)[slot]
#endif

// Each slot sums its share of a matrix's rows from `first` to `end`, which `has_factors` or not. `matrix` starts at the slice.
INLINE void sum_rows(__local float *cells, __global const x_t *matrix, uint first, uint end, uint channels,
                     bool has_factors, __local const float *factors, const Sizes p) {
    FOR_SLOTS {
        PLACE(row, lane);
        float sums[WIDTH] = {0}, values[BATCH][WIDTH];
        if (lane * WIDTH < channels) _Pragma("unroll 1") for (uint at = first + row; at < end; at += BATCH * p.rows) {
            UNROLLED(b, BATCH) load_run(x_t, values[b], matrix + (OF_BATCH(at, b, p.rows, end) * p.channels + lane * WIDTH));
            UNROLLED(b, BATCH) {
                const float factor = has_factors ? factors[OF_BATCH(at, b, p.rows, end)] : 1;
                UNROLLED(i, WIDTH) sums[i] = IN_BATCH(at, b, p.rows, end) ? sums[i] + values[b][i] * factor : sums[i];
            }
        }
        store_cells(cells, slot, sums);
    }
}

INLINE float column_total(__local const float *cells, uint column, uint rows, uint pitch) {
    float total = 0;
    _Pragma("unroll 1") for (uint row = 0; row < rows; row += 8) UNROLLED(b, 8) {
        const float cell = cells[OF_BATCH(row, b, 1, rows) * pitch + column];
        total += IN_BATCH(row, b, 1, rows) ? cell : 0;
    }
    return total;
}

#if SQUEEZES
// Leaves the part's share of each hidden unit in `shares`.
INLINE void squeeze(__global volatile float *shares, __global const x_t *x, __global const x_t *w, Part part,
                    __local float *cells, __local float *means, const Sizes p) {
    x += p.x_offset + part.image * p.pixels * p.channels + part.first_channel;
    sum_rows(cells, x, part.first_pixel, part.end_pixel, part.channels, false, means, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_ITEMS(channel, part.channels) means[channel] = column_total(cells, channel, p.rows, p.slice) * p.scale;

    // Each slot multiplies its run of means with the weights of UNITS hidden units at a time.
    const uint at_once = p.rows * UNITS, pitch = at_once + 1;
    w += p.w_offset + part.first_channel;
    for (uint first = 0; first < p.hidden; first += at_once) {
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_SLOTS {
            PLACE(row, lane);
            if (lane * WIDTH >= part.channels || first + row >= p.hidden) continue;
            float own_means[WIDTH], weights[UNITS][WIDTH], sums[UNITS] = {0};
            load_cells(own_means, means, lane);
            UNROLLED(b, UNITS) load_run(x_t, weights[b], w + (OF_BATCH(first + row, b, p.rows, p.hidden) * p.channels + lane * WIDTH));
            UNROLLED(i, WIDTH) UNROLLED(b, UNITS) sums[b] += weights[b][i] * own_means[i];
            UNROLLED(b, UNITS) cells[lane * pitch + row + b * p.rows] = sums[b];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        FOR_ITEMS(unit, min(at_once, p.hidden - first)) shares[first + unit] = column_total(cells, unit, part.channels / WIDTH, pitch);
    }
}
#endif

#if EXCITES
ACTIVATE
GATE
FUNCTION

// For the part's channels. p.unit_items work-items add up the shares of each hidden unit.
INLINE void find_gates(__local float *gates, __global const volatile float *shares, __global const x_t *w,
                       __global const float *bias, Part part, __local float *cells, __local float *hidden, const Sizes p) {
    const uint units = p.hidden, all_shares = p.parts * units, step = p.unit_items * units;
    FOR_ITEMS(channel, part.channels) gates[channel] = bias[p.bias_offset + units + part.first_channel + channel];
    FOR_ITEMS(cell, step) {
        float sum = cell < units ? bias[p.bias_offset + cell] : 0, values[8];
        _Pragma("unroll 1") for (uint at = cell; at < all_shares; at += 8 * step) {
            UNROLLED(b, 8) values[b] = IN_BATCH(at, b, step, all_shares) ? shares[part.image * all_shares + at + b * step] : 0;
            UNROLLED(b, 8) sum += values[b];
        }
        cells[cell] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_ITEMS(unit, units) hidden[unit] = activate(column_total(cells, unit, p.unit_items, units));
    barrier(CLK_LOCAL_MEM_FENCE);
    sum_rows(cells, w + (p.w_offset + units * p.channels + part.first_channel), 0, units, part.channels, true, hidden, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_ITEMS(channel, part.channels) gates[channel] = gate(column_total(cells, channel, min(p.rows, p.hidden), p.slice) + gates[channel]);
    barrier(CLK_LOCAL_MEM_FENCE);
}
#endif

#if SQUEEZES && EXCITES
#define MAX_POLLS 1000

// Whether all the image's groups have left their shares. Together they flip the counter's top bit, and nothing else.
// Nothing promises that the others are running, so the wait is bounded. A group that gives up makes their shares itself.
INLINE bool has_met(__global volatile uint *counter, bool is_first, __local uint *answer, const Sizes p) {
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        fence_device();
        const uint before = atomic_add(counter, is_first ? 0x80000000u - (p.parts - 1) : 1);
        uint flipped = 0;
        for (int turn = 0; turn < MAX_POLLS && !flipped; turn++) flipped = (*counter ^ before) >> 31;
        fence_device();
        *answer = flipped;
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    return *answer;
}
#define COUNTERS __global volatile uint *counters,
#else
#define COUNTERS
#endif

KERNEL excitation(__global x_t *restrict y, __global volatile float *shares, COUNTERS __global const x_t *restrict x,
                  __global const x_t *restrict w, __global const float *restrict bias, ARRAYS, const Sizes p) {
    __local float4 cell_quads[CELLS / 4], channel_quads[MAX_SLICE / 4];
    __local float hidden[MAX_HIDDEN];
    __local uint answer;
    __local float *cells = (__local float *)cell_quads, *by_channel = (__local float *)channel_quads;
    const Part part = part_at(get_group_id(0), p);
#if SQUEEZES
    squeeze(shares + get_group_id(0) * p.hidden, x, w, part, cells, by_channel, p);
#endif
#if SQUEEZES && EXCITES
    const uint first_part = part.image * p.parts;
    if (!has_met(counters + part.image, get_group_id(0) == first_part, &answer, p)) {
        _Pragma("unroll 1") for (uint other = first_part; other < first_part + p.parts; other++) {
            squeeze(shares + other * p.hidden, x, w, part_at(other, p), cells, by_channel, p);
            barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        }
    }
#endif
#if EXCITES
    find_gates(by_channel, shares, w, bias, part, cells, hidden, p);
    FOR_SLOTS {
        PLACE(row, lane);
        if (lane * WIDTH >= part.channels) continue;
        float gates[WIDTH], results[BATCH][WIDTH];
        load_cells(gates, by_channel, lane);
        const uint pixels = part.end_pixel - part.first_pixel;
        const uint last = (part.image * p.pixels + part.end_pixel - 1) * p.channels + part.first_channel + lane * WIDTH;
        // From the last pixel back, as the latest to be read are the likeliest to be in a cache.
#define RUN_AT(b) (last - OF_BATCH(pixel, b, p.rows, pixels) * p.channels)
        _Pragma("unroll 1") for (uint pixel = row; pixel < pixels; pixel += BATCH * p.rows) {
            UNROLLED(b, BATCH) {
                LOAD_RUNS(RUN_AT(b))
                UNROLLED(i, WIDTH) results[b][i] = compute(gates[i], RUNS(i));
            }
            UNROLLED(b, BATCH) store_run(x_t, results[b], y + (p.y_offset + RUN_AT(b)));
        }
    }
#endif
}
