// The epilogue of a quantized convolution, whose bias buffer holds each filter's terms; and the dot product of bytes.

#define TOTAL(sum, terms) ((sizeof(sum_t) == sizeof(int) ? (int)(sum) : (long)(sum)) + (terms).bias)
#define OF_FILTER(table, i) table[i < count ? filter + i : 0]

#if REAL_RESULT
typedef struct { long bias; float scale, real_bias; } Terms;

INLINE y_t rescale(sum_t sum, Terms terms, const Sizes p) {
    return activate(TOTAL(sum, terms) * terms.scale + terms.real_bias PARAMETERS);
}

INLINE result4 rescale_quad(sum4 sums, __global const Terms *terms, int filter, int count, const Sizes p) {
#define RESCALED(sum, i) rescale(sum, OF_FILTER(terms, i), p)
    return (result4)(RESCALED(sums.x, 0), RESCALED(sums.y, 1), RESCALED(sums.z, 2), RESCALED(sums.w, 3));
}
#else
// After all the terms comes an estimate for each filter: the bits of an int for its bias, and of a float for its scale.
typedef struct { long bias; int multiplier, shift; } Terms;
#define ROUNDER 0x1.8p23f  // adding it leaves a small number's nearest integer in the lowest bits

static __attribute__((noinline)) int rescale(sum_t sum, __global const Terms *terms, int zero_point, int low, int high) {
    return requantize(TOTAL(sum, *terms), terms->multiplier, terms->shift, zero_point, low, high);
}

INLINE uint8 load_estimates(__global const Terms *terms, int filter, int count, const Sizes p) {
    __global const uint2 *estimates = (__global const uint2 *)(terms + p.filters);
    return (uint8)(OF_FILTER(estimates, 0), OF_FILTER(estimates, 1), OF_FILTER(estimates, 2), OF_FILTER(estimates, 3));
}

// Floats give the exact result in a third of the instructions, unless their error could reach across a tie.
#define rescale_quad(sums, terms, filter, count, p) rescale_by(load_estimates(terms, filter, count, p), sums, terms, filter, count, p)
INLINE result4 rescale_by(uint8 estimates, sum4 sums, __global const Terms *terms, int filter, int count, const Sizes p) {
    const float4 steps = convert_float4(as_int4(convert_uint4(sums) + estimates.even)) * as_float4(estimates.odd);
    const float4 shifted = steps + ROUNDER;
    // The inner fabs only keeps Mesa from cancelling the two ROUNDERs.
    const float4 reach = fabs(steps - (fabs(shifted) - ROUNDER)) + fabs(steps) * 0x1p-21f;
    int4 results = clamp(as_int4(shifted) - (as_int(ROUNDER) - p.y_zero_point), (int4)p.y_low, (int4)p.y_high);
    if (!((reach.x < 0.5f) & (reach.y < 0.5f) & (Y_RUN == 2 || (reach.z < 0.5f) & (reach.w < 0.5f)))) {
#define RESCALED(sum, i) rescale(sum, &OF_FILTER(terms, i), p.y_zero_point, p.y_low, p.y_high)
        results = (int4)(RESCALED(sums.x, 0), RESCALED(sums.y, 1), RESCALED(sums.z, 2), RESCALED(sums.w, 3));
    }
    return JOIN(convert_, result4)(results);
}
#endif

#if IN_WORDS
INLINE uint dot_plus(uint x, uint w, uint sum) {
#if HAS_DP4A && X_IS_SIGNED
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
#elif HAS_DP4A
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(w));
#else
    const int4 products = (X_IS_SIGNED ? convert_int4(as_char4(x)) : convert_int4(as_uchar4(x))) * convert_int4(as_char4(w));
    sum += products.x + products.y + products.z + products.w;
#endif
    return sum;
}

INLINE uint4 dots_plus(uint x, uint4 w, uint4 sums) {
    return (uint4)(dot_plus(x, w.x, sums.x), dot_plus(x, w.y, sums.y), dot_plus(x, w.z, sums.z), dot_plus(x, w.w, sums.w));
}
#undef add_product
#define add_product(sums, x, w) sums = dots_plus(x, w, sums)
#endif
