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
typedef struct { long bias; int multiplier, shift; } Terms;

static __attribute__((noinline)) int rescale(sum_t sum, __global const Terms *terms, int zero_point, int low, int high) {
    return requantize(TOTAL(sum, *terms), terms->multiplier, terms->shift, zero_point, low, high);
}

// After all the terms comes a shortcut for each filter, in the same form: the result is `sum * multiplier + bias`,
// shifted down by 32 + `shift`. A filter that lacks one has a negative shift. See `_shortcuts` in quantized.py.
// Each block of 64 is stored as its transpose, 16 by 4, so that lanes whose filters are 16 apart load from one line.
#define SHORTCUT_AT(filter) ((filter) & ~63 | ((filter) & 15) << 2 | (filter) >> 4 & 3)
#define IN_BLOCKS (((uint)p.filters + 63) / 64 * 64)  // the length of both tables

typedef struct { int4 x, y, z, w; } Shortcuts;  // of a quad's filters

INLINE Shortcuts load_shortcuts(__global const Terms *terms, int filter, int count, const Sizes p) {
    __global const int4 *all = (__global const int4 *)terms + IN_BLOCKS;
#if Y_RUN >= 4  // then a quad is whole, and starts at a multiple of four
    all += count > 0 ? SHORTCUT_AT(filter) : 0;
    return (Shortcuts){all[0], all[4], all[8], all[12]};
#else
#define SHORTCUT(i) all[i < count ? SHORTCUT_AT(filter + i) : 0]
    return (Shortcuts){SHORTCUT(0), SHORTCUT(1), SHORTCUT(2), SHORTCUT(3)};
#endif
}

// After the shortcuts comes a running count of the filters that lack one, so that two loads answer for any range.
INLINE bool have_shortcuts(__global const Terms *terms, uint first, uint end, const Sizes p) {
    __global const long *lacking = (__global const long *)(terms + 2 * IN_BLOCKS);
    return lacking[first] == lacking[end];
}

INLINE int by_shortcut(sum_t sum, int4 shortcut) {
    return (int)((long)(int)sum * shortcut.z + upsample(shortcut.y, (uint)shortcut.x) >> 32) >> shortcut.w;
}

INLINE result4 narrowed(int4 steps, const Sizes p) {
    if (CLAMPS) steps = clamp(steps, (int4)p.y_low, (int4)p.y_high);
#if HAS_SM80 && defined(PACKED_BYTE)  // these cards saturate and pack two at a time
    uint word;
    asm("{ .reg .b32 high; cvt.pack.sat." PACKED_BYTE ".s32.b32 high, %4, %3, 0; cvt.pack.sat." PACKED_BYTE ".s32.b32 %0, %2, %1, high; }"
        : "=r"(word) : "r"(steps.x), "r"(steps.y), "r"(steps.z), "r"(steps.w));
    return JOIN(as_, result4)(word);
#else
    return JOIN(JOIN(convert_, result4), _sat)(steps);
#endif
}

INLINE result4 shortcut_quad(sum4 sums, Shortcuts shortcuts, const Sizes p) {
    return narrowed((int4)(by_shortcut(sums.x, shortcuts.x), by_shortcut(sums.y, shortcuts.y),
                           by_shortcut(sums.z, shortcuts.z), by_shortcut(sums.w, shortcuts.w)), p);
}

INLINE result4 rescale_exactly(sum4 sums, __global const Terms *terms, int filter, int count, const Sizes p) {
#define RESCALED(sum, i) rescale(sum, &OF_FILTER(terms, i), p.y_zero_point, p.y_low, p.y_high)
    return narrowed((int4)(RESCALED(sums.x, 0), RESCALED(sums.y, 1), RESCALED(sums.z, 2), RESCALED(sums.w, 3)), p);
}

INLINE result4 rescale_quad(sum4 sums, __global const Terms *terms, int filter, int count, const Sizes p) {
    const Shortcuts shortcuts = load_shortcuts(terms, filter, count, p);
    if ((shortcuts.x.w | shortcuts.y.w | shortcuts.z.w | shortcuts.w.w) >= 0) return shortcut_quad(sums, shortcuts, p);
    return rescale_exactly(sums, terms, filter, count, p);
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
