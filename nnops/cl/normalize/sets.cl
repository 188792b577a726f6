// What the normalisation kernels share: where a set's elements are, and what happens to each.

TERM
MOVED
FACTOR
RESULT

#define add(a, b) ((a) + (b))

typedef struct { uint start, size, group; } Set;  // one beyond the last is empty

static inline Set set_at(uint number, const Sizes p) {
    uint image = number;
    const uint group = split_off(&image, p.groups);
    const uint start = image * p.groups.value * p.size + group * (INTERLEAVED ? p.width.value : p.size);
    return (Set){start, number < p.sets ? p.size : 0, group};
}

INLINE uint place(Set set, uint element, const Sizes p) {
    return set.start + (INTERLEAVED ? element + quotient(element, p.width) * p.row_gap : element);
}

#define ELEMENT(element) LOAD(p.x_offset + place(set, element, p))

// A mean is taken of the differences from a typical element, so that a large offset costs no accuracy. That pivot is
// the median of three, from places away from the set's ends, where images tend to have their odd pixels.
INLINE value_t median(value_t a, value_t b, value_t c) { return fmax(fmin(a, b), fmin(fmax(a, b), c)); }
#define PIVOT(element, size) \
    (CENTRE_IS_MEAN && size ? median(element(size / 7), element(size / 2), element(size - 1 - size / 5)) : 0)

// A piece is WIDTH neighbours in a row. They share their scale and their bias, unless those go BY_COLUMNS.
INLINE void load_for_piece(value_t *to, __global const value_t *from) {
#if BY_COLUMNS
    load_run(float, to, from);
#else
    UNROLLED(i, WIDTH) to[i] = *from;
#endif
}

INLINE void scale_piece(value_t *piece, __global const value_t *scale, __global const value_t *bias, Set set, uint element,
                        const Sizes p) {
    if (!IS_AFFINE) return;
    const uint column = split_off(&element, p.width);
    const uint channel = set.group * p.group_step + element * p.row_step + column * p.column_step;
    value_t scales[WIDTH], biases[WIDTH];
    UNROLLED(i, WIDTH) scales[i] = 1, biases[i] = -0.0f;
    if (p.has_scale) load_for_piece(scales, scale + (p.scale_offset + channel));
    if (p.has_bias) load_for_piece(biases, bias + (p.bias_offset + channel));
    UNROLLED(i, WIDTH) piece[i] = piece[i] * scales[i] + biases[i];
}
