// The epilogue of a quantized convolution, whose bias buffer holds each filter's terms; and the dot product of bytes.

#if REAL_RESULT
typedef struct { long bias; float scale, real_bias; } Terms;
#else
typedef struct { long bias; int multiplier, shift; } Terms;
#endif

INLINE y_t rescale(sum_t sum, Terms terms, const Sizes p) {
    const long total = (sizeof(sum) == sizeof(int) ? (int)sum : (long)sum) + terms.bias;
#if REAL_RESULT
    return activate(total * terms.scale + terms.real_bias PARAMETERS);
#else
    if (total == (int)total) return requantize(total, terms.multiplier, terms.shift, p.y_zero_point, p.y_low, p.y_high);
    return requantize_long(total, terms.multiplier, terms.shift, p.y_zero_point, p.y_low, p.y_high);
#endif
}

INLINE result4 rescale_quad(sum4 sums, __global const Terms *terms, int filter, int count, const Sizes p) {
#define RESCALED(sum, i) rescale(sum, terms[i < count ? filter + i : 0], p)
    return (result4)(RESCALED(sums.x, 0), RESCALED(sums.y, 1), RESCALED(sums.z, 2), RESCALED(sums.w, 3));
}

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
