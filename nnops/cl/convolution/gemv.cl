// A pointwise layer of a few pixels. A work-group has a quad of filters at PIXELS pixels, and its work-items share out
// the channels in runs of WIDTH. The weights are a matrix of (filters, channels), as a layer is given them.

#define SEGMENT (GROUP < 8 ? GROUP : 8)  // the sums of so many work-items are added first

KERNEL gemv(__global y_t *restrict y, __global const x_t *restrict x, __global const x_t *restrict w,
            __global const y_t *restrict bias, RESIDUAL_PARAMETER const Sizes p) {
    __local float4 partial[PIXELS][GROUP], of_segments[PIXELS][GROUP / SEGMENT];
    const uint item = get_local_id(0);
    uint filter = get_group_id(0);
    const uint first_pixel = split_off(&filter, p.tiles) * PIXELS;
    filter *= 4;
    const int count = p.filters - filter;
    const float4 shift = load_bias(bias, filter, count, p);

    uint origins[PIXELS];
    UNROLLED(i, PIXELS) origins[i] = input_origin(first_pixel + i, 0, p).position;
    float sums[PIXELS][4] = {{0}};
    for (uint channel = item * WIDTH; channel < p.depth; channel += GROUP * WIDTH) {
        float inputs[PIXELS][WIDTH], weights[4][WIDTH];
        UNROLLED(j, 4) load_run(x_t, weights[j], w + ((filter + min(j, count - 1)) * p.depth + channel));
        UNROLLED(i, PIXELS) load_run(x_t, inputs[i], x + (int)(origins[i] + channel));
        UNROLLED(k, WIDTH) UNROLLED(i, PIXELS) UNROLLED(j, 4) sums[i][j] += inputs[i][k] * weights[j][k];
    }

    UNROLLED(i, PIXELS) partial[i][item] = vload4(0, sums[i]);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint segment = item; segment < PIXELS * GROUP / SEGMENT; segment += GROUP) {
        const uint i = segment / (GROUP / SEGMENT), first = segment % (GROUP / SEGMENT);
        float4 total = 0;
        UNROLLED(member, SEGMENT) total += partial[i][first + member * (GROUP / SEGMENT)];
        of_segments[i][first] = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = item; i < PIXELS && first_pixel + i < p.pixels; i += GROUP) {
        float4 total = 0;
        UNROLLED(segment, GROUP / SEGMENT) total += of_segments[i][segment];
        store_quad(total + shift, y, first_pixel + i, filter, count, p);
    }
}
