// Depthwise convolution. A work-item computes a quad of filters for TILE_PIXELS neighbours in one row.
// The weights are packed as reshape_depthwise_weights(w, c0=4) packs them.

KERNEL depthwise(__global y_t *restrict y, __global const x_t *restrict x, __global const sum4 *restrict w,
                 __global const y_t *restrict bias, const Sizes p) {
    uint line = get_global_id(0);
    if (line >= p.items) return;
    const uint block = split_off(&line, p.blocks), filter = 4 * block;
    const uint column = split_off(&line, p.row_tiles) * TILE_PIXELS, pixel = line * p.columns_out + column;
    const Point origin = window_origin(pixel, p);
    x += p.x_offset;
    w += (size_t)block * p.taps;

#if X_QUADS
#define load_channels(at) load_x_quad((at) + filter)
#else
    uint channel[4];
    UNROLLED(i, 4) channel[i] = quotient(min(filter + i, (uint)p.filters - 1), p.multiplier) * p.x_channel;
#define load_channels(at) \
    (sum4)(load_x((at) + channel[0]), load_x((at) + channel[1]), load_x((at) + channel[2]), load_x((at) + channel[3]))
#endif

    sum4 sums[TILE_PIXELS];
    UNROLLED(i, TILE_PIXELS) sums[i] = 0;
    for (int tap = 0; tap < p.taps; tap++) {
        Point offset = tap_offset(tap, p);
        UNROLLED(i, TILE_PIXELS) {
            const sum4 input = is_inside(origin, offset, p) ? load_channels(origin.position + offset.position) : (sum4)0;
            sums[i] += input * w[tap];
            offset.column += p.columns_stride;
            offset.position += (uint)p.columns_stride * p.x_column;
        }
    }

    const sum4 shift = load_bias(bias, filter, p.filters - filter, p);
    UNROLLED(i, TILE_PIXELS)
        if (column + i < p.columns_out) store_quad(sums[i] + shift, y, pixel + i, filter, p.filters - filter, p);
}
