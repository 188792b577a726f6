// The first half of squeeze-and-excite. The mean and the first layer are both linear, so each work-group can take its
// own part of the image through both. It leaves its share of each hidden unit's sum in `shares`.

KERNEL squeeze(__global float *restrict shares, __global const x_t *restrict x, __global const x_t *restrict w, const Sizes p) {
    __local float cells[SLOTS * WIDTH], means[MAX_SLICE];
    const Part part = this_part(p);

    x += p.x_offset + part.image * p.pixels * p.channels + part.first_channel;
    sum_rows(cells, x, part.first_pixel, part.end_pixel, part.channels, false, means, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_ITEMS(channel, part.channels) means[channel] = column_total(cells, channel, p.rows, p.slice) * p.scale;
    barrier(CLK_LOCAL_MEM_FENCE);

    FOR_ITEMS(unit, p.hidden) {
        float sum = 0, weights[WIDTH];
        _Pragma("unroll 8") for (uint channel = 0; channel < part.channels; channel += WIDTH) {
            load_run(x_t, weights, w + (p.w_offset + unit * p.channels + part.first_channel + channel));
            UNROLLED(i, WIDTH) sum += weights[i] * means[channel + i];
        }
        shares[get_group_id(0) * p.hidden + unit] = sum;
    }
}
