// Winograd, split products, folded windows and merged groups turn one NaN or infinity into NaNs that don't belong. A
// work-item that ends up with any computes its outputs again, as plain dot products.

INLINE bool is_finite(sum4 sums) { return all(isfinite(sums)); }

#if W_IS_HALF
#define w_t half
#define load_w(at) vload_half(at, w)
#else
#define w_t sum_t
#define load_w(at) w[at]
#endif

#if FOLDS
#define IS_OWN(term) ((term) % (p.columns_kernel * p.group_channels.value) < p.own_terms)
#else
#define IS_OWN(term) true
#endif

// `w` is contiguous OHWI.
INLINE void store_plain_quad(__global y_t *y, __global const x_t *x, __global const w_t *w, __global const y_t *bias,
                             PROLOGUE_PARAMETERS RESIDUAL_PARAMETER uint pixel, uint group, int filter, int count,
                             const Sizes p) {
    if (count <= 0) return;
    const Point origin = input_origin(pixel, group, p);
    const int4 rows = (filter + min((int4)(0, 1, 2, 3), (int4)(count - 1))) * p.depth;
    sum4 sums = 0;
    START_BLOCKS(sum4, sums);
    _Pragma("unroll 1") for (int term = 0; term < p.depth; term++, w++) {
        const Point offset = term_offset(term, p);
        if (!is_inside(origin, offset, p) || !IS_OWN(term)) continue;
        const sum4 weights = (sum4)(load_w(rows.x), load_w(rows.y), load_w(rows.z), load_w(rows.w));
        sum_t value = load_x(true, origin.position + offset.position);
#if HAS_PROLOGUE
        const float vectors[] = {VECTORS_AT(term, 0) 0};
        value = mapped(value, vectors);
#endif
        sums += value * weights;
        COUNT_TERMS(sum4, sums, 1);
    }
    ADD_BLOCKS(sum4, sums);
    store_quad(sums + load_bias(bias, filter, count, p), y, pixel, filter, count, p);
}
