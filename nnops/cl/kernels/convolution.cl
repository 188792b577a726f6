// Loads, and the epilogue, for every convolution kernel. A quad is four neighbouring channels or filters.

#define sum4 JOIN(sum_t, 4)
#define to_sum4 JOIN(convert_, sum4)

#if X_IS_HALF
#define load_x(at) (sum_t)vload_half(0, x + (int)(at))
#define load_x_quad(at) to_sum4(vloada_half4(0, x + (int)(at)))
#else
#define load_x(at) (sum_t)x[(int)(at)]
#define load_x_quad(at) to_sum4(*(__global const JOIN(x_t, 4) *)(x + (int)(at)))
#endif

#if Y_IS_HALF
#define load_y(from) vload_half(0, from)
#define store_y(value, to) vstore_half(value, 0, to)
#define store_y_quad(value, to) vstorea_half4(value, 0, to)
#else
#define load_y(from) *(from)
#define store_y(value, to) *(to) = (value)
#define store_y_quad(value, to) *(__global JOIN(y_t, 4) *)(to) = JOIN(JOIN(convert_, y_t), 4)(value)
#endif

ACTIVATE

// The bias of the `count` filters from `filter`. Without a bias, the step is zero and the buffer holds a zero.
INLINE sum4 load_bias(__global const y_t *bias, int filter, int count, const Sizes p) {
    sum_t quad[4];
    UNROLLED(i, 4) quad[i] = i < count ? load_y(bias + p.bias_offset + (filter + i) * p.bias_step) : 0;
    return (sum4)(quad[0], quad[1], quad[2], quad[3]);
}

// Activates the quad of one output pixel, and stores its first `count` filters.
INLINE void store_quad(sum4 sums, __global y_t *y, uint pixel, int filter, int count, const Sizes p) {
    const sum4 quad = (sum4)(activate(sums.x), activate(sums.y), activate(sums.z), activate(sums.w));
    y += p.y_offset;
    if (p.y_has_quads && p.y_offset % 4 == 0) {
        if (count > 0) store_y_quad(quad, y + (pixel * p.filters + filter));
        return;
    }
    // With channels first, each filter has a plane of pixels. With channels last, a plane is one pixel.
    const uint in_plane = split_off(&pixel, p.plane), plane = p.plane.value;
    y += (pixel * p.filters + filter) * plane + in_plane;
    if (count > 0) store_y(quad.x, y);
    if (count > 1) store_y(quad.y, y + plane);
    if (count > 2) store_y(quad.z, y + 2 * plane);
    if (count > 3) store_y(quad.w, y + 3 * plane);
}
