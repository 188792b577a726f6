// How every convolution kernel reads its input. A quad is four neighbouring channels or filters.

#define sum4 JOIN(sum_t, 4)
#define to_sum4 JOIN(convert_, sum4)
#define add_product(sums, x, w) sums += (x) * (w)

// Zero unless `inside`. The conversion comes after the choice, so that one load needn't wait for the one before.
#define LOAD_OR(padding, inside, type, at) ((inside) ? *(__global const type *)(x + (int)(at)) : (type)(padding))
#define LOAD_IF(inside, type, at) LOAD_OR(0, inside, type, at)
#if QUANTIZED
#define load_x(inside, at) ((sum_t)LOAD_OR(p.x_padding, inside, x_t, at) - (sum_t)p.x_zero_point)
#define load_x_quad(inside, at) (to_sum4(LOAD_OR((x_t)p.x_padding, inside, JOIN(x_t, 4), at)) - (sum_t)p.x_zero_point)
#elif X_IS_HALF
#define load_x(inside, at) (sum_t)half_value(LOAD_IF(inside, ushort, at))
#define load_x_quad(inside, at) to_sum4(half_values(LOAD_IF(inside, uint2, at)))
#else
#define load_x(inside, at) (sum_t)LOAD_IF(inside, x_t, at)
#define load_x_quad(inside, at) to_sum4(LOAD_IF(inside, JOIN(x_t, 4), at))
#endif

#if HAS_PROLOGUE  // see nvidia/tile_prologue.cl
PROLOGUE
#else
#define PROLOGUE_PARAMETERS
#define PROLOGUE_ARGUMENTS
#define START_PROLOGUE(task)
#define PREPARE_PROLOGUE(slice)
#define APPLY_PROLOGUE(stage, slice)
#endif

// The first element that a group of filters reads for an output. It counts from the start of the buffer, because
// moving the pointer instead would make every address a 64-bit sum.
INLINE Point input_origin(uint pixel, uint group, const Sizes p) {
    Point origin = window_origin(pixel, p);
    origin.position += p.x_offset + group * p.group_channels.value * p.x_channel;
    return origin;
}

// Field by field: Mesa's rusticl can lose a struct that is assigned whole to the first element of an array.
#define SET_POINT(to, value) do {                                                                  \
    const Point from = value;                                                                      \
    to.row = from.row, to.column = from.column, to.position = from.position, to.slice = from.slice; \
} while (0)

// From a window's first element to the one that a term of the dot product reads.
INLINE Point term_offset(uint term, const Sizes p) {
    const uint channel = split_off(&term, p.group_channels);
    Point offset = tap_offset(term, p);
    offset.position += channel * p.x_channel;
    return offset;
}

// On a device without float64, a long dot product is summed a block of terms at a time, which keeps its error small.
// `sums` is one variable of `type`, or an array of them.
#if SUMS_IN_BLOCKS
#define BLOCK_TERMS 16384
#define START_BLOCKS(type, sums) type earlier[sizeof(sums) / sizeof(type)] = {0}; uint block_terms = 0
#define EACH_BLOCK_SUM(type, sums) UNROLLED(nth, (int)(sizeof(sums) / sizeof(type)))  // Mesa 22 needs the int
#define COUNT_TERMS(type, sums, count)                                                                   \
    if ((block_terms += (count)) >= BLOCK_TERMS) {                                                       \
        EACH_BLOCK_SUM(type, sums) earlier[nth] += ((type *)&sums)[nth], ((type *)&sums)[nth] = 0;       \
        block_terms = 0;                                                                                 \
    }
#define ADD_BLOCKS(type, sums) EACH_BLOCK_SUM(type, sums) ((type *)&sums)[nth] += earlier[nth]
#else
#define START_BLOCKS(type, sums)
#define COUNT_TERMS(type, sums, count)
#define ADD_BLOCKS(type, sums)
#endif
