// How every convolution kernel ends: add the bias, activate, and store. Y_RUN filters make one aligned store.

#if Y_IS_HALF
#define load_y(from) vload_half(0, from)
#define load_y_quad(from) to_sum4(half_values(*(__global const uint2 *)(from)))
#define store_y(value, to) vstore_half(value, 0, to)
#define store_y_quad(values, to) *(__global uint2 *)(to) = four_half_bits(values)
#define store_y_pair(values, to) *(__global uint *)(to) = four_half_bits((values).xyxy).x
#else
#define load_y(from) *(from)
#define load_y_quad(from) to_sum4(*(__global const JOIN(y_t, 4) *)(from))
#define store_y(value, to) *(to) = (value)
#define store_y_quad(values, to) *(__global JOIN(y_t, 4) *)(to) = JOIN(JOIN(convert_, y_t), 4)(values)
#define store_y_pair(values, to) *(__global JOIN(y_t, 2) *)(to) = JOIN(JOIN(convert_, y_t), 2)(values)
#endif

ACTIVATE

#if HAS_RESIDUAL  // its channels are last, and any that it lacks are zeros
// It may be the result's own memory. Each store depends on the load of its place, so no compiler can swap them.
#define RESIDUAL_PARAMETER __global const y_t *restrict residual,
#define RESIDUAL residual,
#else
#define RESIDUAL_PARAMETER
#define RESIDUAL
#endif

#if QUANTIZED  // then the bias is added later, in 64 bits
#define result4 JOIN(y_t, 4)
#define load_bias(bias, filter, count, p) (sum4)0
#define finish_quad(sums, pixel, filter, count) rescale_quad(sums, (__global const Terms *)bias, filter, count, p)
#else
#define result4 sum4
#define finish_quad(sums, pixel, filter, count) activate_quad(sums, load_residual(pixel, filter, count), bias, filter, count, p)

// The first `count` of the four values from `at`.
INLINE sum4 load_quad(__global const y_t *from, uint at, int count) {
#if Y_RUN >= 4
    return load_y_quad(from + (count > 0 ? at : 0));
#else
    sum_t quad[4];
    UNROLLED(i, 4) quad[i] = load_y(from + (i < count ? at + i : 0));
    return (sum4)(quad[0], quad[1], quad[2], quad[3]);
#endif
}

// Without a bias, the step is zero and the buffer holds zeros.
#define load_bias(bias, filter, count, p) load_quad(bias, (filter) * p.bias_step, count)

#if !HAS_RESIDUAL
#define load_residual(pixel, filter, count) (sum4)0
#elif !RESIDUAL_IS_NARROW
#define load_residual(pixel, filter, count) load_quad(residual + p.residual_offset, (pixel) * p.residual_pixel + (filter), count)
#else
#define load_residual(pixel, filter, count) load_narrow_quad(residual, pixel, filter, p)

INLINE sum4 load_narrow_quad(__global const y_t *residual, uint pixel, int filter, const Sizes p) {
    sum_t quad[4];
    const uint at = p.residual_offset + pixel * p.residual_pixel + filter;
    UNROLLED(i, 4) quad[i] = filter + i < p.residual_channels ? load_y(residual + (at + i)) : 0;
    return vload4(0, quad);
}
#endif

// The activation's further inputs are the VECTORS rows after the bias, the residual, and the PARAMETERS.
INLINE sum4 activate_quad(sum4 sums, sum4 residuals, __global const y_t *bias, int filter, int count, const Sizes p) {
    sum4 inputs[2 + VECTORS];
    inputs[0] = sums, inputs[1 + VECTORS] = residuals;
    UNROLLED(row, VECTORS) inputs[1 + row] = load_quad(bias, (1 + row) * p.filters + filter, count);
    return (sum4)(activate(LANES(x) PARAMETERS), activate(LANES(y) PARAMETERS),
                  activate(LANES(z) PARAMETERS), activate(LANES(w) PARAMETERS));
}
#endif

// Finishes the quad of one output pixel, and stores its first `count` filters.
#define store_quad(sums, y, pixel, filter, count, p) \
    store_results(finish_quad(sums, pixel, filter, count), y, pixel, filter, count, p)

INLINE void store_results(result4 quad, __global y_t *y, uint pixel, int filter, int count, const Sizes p) {
#if Y_RUN == 2  // the kernel has only two filters in each quad
    store_y_pair(quad.xy, y + (p.y_offset + pixel * p.y_pixel + filter));
#elif Y_RUN > 1
    if (count > 0) store_y_quad(quad, y + (p.y_offset + pixel * p.y_pixel + filter));
#else
    // With channels first, each filter has a plane of pixels. With channels last, a plane is one pixel.
    const uint in_plane = split_off(&pixel, p.plane), plane = p.plane.value;
    const uint at = p.y_offset + (pixel * p.y_pixel + filter) * plane + in_plane;
    if (count > 0) store_y(quad.x, y + at);
    if (count > 1) store_y(quad.y, y + (at + plane));
    if (count > 2) store_y(quad.z, y + (at + 2 * plane));
    if (count > 3) store_y(quad.w, y + (at + 3 * plane));
#endif
}
