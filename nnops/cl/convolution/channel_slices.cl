// What `squeeze` and `excite` share. A work-group has a slice of one image's channels, at a span of its pixels. It
// sees them as a table of SLOTS runs of WIDTH channels, p.lanes across and p.rows down, which steps down the span.

#define FOR_ITEMS(i, count) for (uint i = get_local_id(0); i < (count); i += GROUP)

typedef struct { uint image, first_pixel, end_pixel, first_channel, channels; } Part;

static inline Part this_part(const Sizes p) {
    uint image = get_group_id(0);
    const uint channel = split_off(&image, p.slices) * p.slice, pixel = split_off(&image, p.spans) * p.span;
    return (Part){image, pixel, min(pixel + p.span, (uint)p.pixels), channel, min(p.channels - channel, (uint)p.slice)};
}

// Each slot sums its share of a matrix's rows from `first` to `end`, which `has_factors` or not. `matrix` starts at the slice.
INLINE void sum_rows(__local float *cells, __global const x_t *matrix, uint first, uint end, uint channels,
                     bool has_factors, __local const float *factors, const Sizes p) {
    FOR_ITEMS(slot, SLOTS) {
        uint row = slot;
        const uint channel = split_off(&row, p.lanes) * WIDTH;
        float sums[WIDTH] = {0}, values[WIDTH];
        if (row < p.rows && channel < channels) _Pragma("unroll 4") for (row += first; row < end; row += p.rows) {
            load_run(x_t, values, matrix + (row * p.channels + channel));
            UNROLLED(i, WIDTH) sums[i] += has_factors ? values[i] * factors[row] : values[i];
        }
        UNROLLED(i, WIDTH) cells[slot * WIDTH + i] = sums[i];
    }
}

INLINE float column_total(__local const float *cells, uint column, uint rows, uint columns) {
    float total = 0;
    for (uint row = 0; row < rows; row++) total += cells[row * columns + column];
    return total;
}
