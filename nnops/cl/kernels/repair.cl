// Winograd and split products turn one NaN or infinity into NaNs that don't belong. A work-item that ends up with any
// computes its outputs again, as plain dot products.

INLINE bool is_finite(sum4 sums) { return all(isfinite(sums)); }

// `w` is contiguous OHWI.
INLINE void store_plain_quad(__global y_t *y, __global const x_t *x, __global const sum_t *w, __global const y_t *bias,
                             RESIDUAL_PARAMETER uint pixel, uint group, int filter, int count, const Sizes p) {
    if (count <= 0) return;
    const Point origin = input_origin(pixel, group, p);
    const int4 rows = (filter + min((int4)(0, 1, 2, 3), (int4)(count - 1))) * p.depth;
    sum4 sums = 0;
    _Pragma("unroll 1") for (int term = 0; term < p.depth; term++, w++) {
        const Point offset = term_offset(term, p);
        if (is_inside(origin, offset, p))
            sums += load_x(true, origin.position + offset.position) * (sum4)(w[rows.x], w[rows.y], w[rows.z], w[rows.w]);
    }
    store_quad(sums + load_bias(bias, filter, count, p), y, pixel, filter, count, p);
}
