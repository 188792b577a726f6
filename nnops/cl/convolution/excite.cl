// The second half of squeeze-and-excite. A work-group adds up its image's hidden units from the `shares` that `squeeze`
// left, works out the gates of its own channels, and applies them to its pixels.

ACTIVATE
GATE
FUNCTION

KERNEL excite(__global x_t *restrict y, __global const float *restrict shares, __global const x_t *restrict w,
              __global const float *restrict bias, ARRAYS, const Sizes p) {
    __local float cells[SLOTS * WIDTH > MAX_HIDDEN ? SLOTS * WIDTH : MAX_HIDDEN], hidden[MAX_HIDDEN], gates[MAX_SLICE];
    const Part part = this_part(p);
    const uint units = p.hidden, all_shares = p.slices.value * p.spans.value * units;

    FOR_ITEMS(cell, p.teams * units) {
        float sum = 0;
        _Pragma("unroll 4") for (uint at = cell; at < all_shares; at += p.teams * units)
            sum += shares[part.image * all_shares + at];
        cells[cell] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_ITEMS(unit, units) hidden[unit] = activate(column_total(cells, unit, p.teams, units) + bias[p.bias_offset + unit]);
    barrier(CLK_LOCAL_MEM_FENCE);

    sum_rows(cells, w + (p.w_offset + units * p.channels + part.first_channel), 0, units, part.channels, true, hidden, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    bias += p.bias_offset + units + part.first_channel;
    FOR_ITEMS(channel, part.channels) gates[channel] = gate(column_total(cells, channel, p.rows, p.slice) + bias[channel]);
    barrier(CLK_LOCAL_MEM_FENCE);

    FOR_ITEMS(slot, SLOTS) {
        uint row = slot;
        const uint channel = split_off(&row, p.lanes) * WIDTH;
        if (row >= p.rows || channel >= part.channels) continue;
        float own_gates[WIDTH], results[WIDTH];
        UNROLLED(i, WIDTH) own_gates[i] = gates[channel + i];
        _Pragma("unroll 4") for (row += part.first_pixel; row < part.end_pixel; row += p.rows) {
            const uint at = (part.image * p.pixels + row) * p.channels + part.first_channel + channel;
            LOAD_RUNS(at)
            UNROLLED(i, WIDTH) results[i] = compute(own_gates[i], RUNS(i));
            store_run(x_t, results, y + (p.y_offset + at));
        }
    }
}
