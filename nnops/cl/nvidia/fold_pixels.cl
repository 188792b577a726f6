// Pads an image of a few channels, and joins STRIDE neighbouring pixels into one chunk of eight halves.

#if X_IS_HALF
#define x_t ushort
#define value_of half_value
#else
#define x_t float
#define value_of
#endif

KERNEL fold_pixels(__global uint4 *restrict chunks, __global const x_t *restrict x, const Sizes p) {
    uint image = get_global_id(0);
    if (image >= p.items) return;
    const int first = split_off(&image, p.row_chunks) * STRIDE - p.margin;
    const uint row = split_off(&image, p.rows);
    const int start = p.x_offset + image * p.x_image + row * p.x_row;
    float values[8];
    UNROLLED(i, 8) {
        const int column = first + i / (8 / STRIDE), channel = i % (8 / STRIDE);
        const bool inside = ((uint)column < p.columns) & (channel < p.channels);
        values[i] = inside ? value_of(x[start + column * p.x_column + channel * p.x_channel]) : 0;
    }
    chunks[get_global_id(0)] = eight_half_bits(vload8(0, values));
}
