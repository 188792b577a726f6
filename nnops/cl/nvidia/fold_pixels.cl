// Pads an image of a few channels, and joins PIXELS neighbouring pixels into each chunk. See folding.py.

#if X_IS_WORDS
#define x_t uint
#define CHUNK 4
#define value_t uint
#define value_of
#define chunk_of(values) vload4(0, values)
#else
#if X_IS_HALF
#define x_t ushort
#define value_of half_value
#else
#define x_t float
#define value_of
#endif
#define CHUNK 8
#define value_t float
#define chunk_of(values) eight_half_bits(vload8(0, values))
#endif

KERNEL fold_pixels(__global uint4 *restrict chunks, __global const x_t *restrict x, const Sizes p) {
    uint image = get_global_id(0);
    if (image >= p.items) return;
    const int first = split_off(&image, p.row_chunks) * p.step - p.margin;
    const uint row = split_off(&image, p.rows);
    const int start = p.x_offset + image * p.x_image + row * p.x_row;
    value_t values[CHUNK];
    UNROLLED(i, CHUNK) {
        const int column = first + i / (CHUNK / PIXELS), channel = i % (CHUNK / PIXELS);
        const bool inside = ((uint)column < p.columns) & (channel < p.channels);
        values[i] = inside ? value_of(x[start + column * p.x_column + channel * p.x_channel]) : (value_t)p.padding;
    }
    chunks[get_global_id(0)] = chunk_of(values);
}
