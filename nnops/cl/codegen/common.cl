// Included in every program. Kernels are OpenCL C 1.2, and use subgroups or half arithmetic only if the device has them.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#if CASTS_HALVES  // the same values, by a way that the driver can vectorise. Doubles keep the function, which rounds once.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define vload_half(i, from) (float)(from)[i]
#define vstore_half(value, i, to) (sizeof(value) == 8 ? vstore_half_rte(value, i, to) : (void)((to)[i] = (float)(value)))
#endif

#ifndef INLINE  // Oclgrind cannot run what is inlined by force
#define INLINE static inline __attribute__((always_inline))
#endif
// Reads a word that others change by atomics, where an earlier value does no harm. A check for races needs an atomic.
#define atomic_peek(word) atomic_or(word, 0)
#ifndef PEEK
#define PEEK(word) (*(word))
#endif
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
#define REQUIRE(condition) typedef char JOIN(required_, __LINE__)[(condition) ? 1 : -1]
#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)

// Division by a number known only at run time, as a multiplication and a shift.
typedef struct { uint value, multiplier, shift; } Divisor;

INLINE uint quotient(uint n, Divisor d) { return (mul_hi(n, d.multiplier) + n) >> d.shift; }

// Splits the fastest coordinate off a flat index.
INLINE uint split_off(uint *index, Divisor extent) {
    const uint whole = *index;
    *index = quotient(whole, extent);
    return whole - *index * extent.value;
}

#define NAMED(function) JOIN(real, _##function)

INLINE ulong integer_power(ulong base, ulong exponent) {
    ulong result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

// The sign of a - b.
INLINE int mixed_order(long a, ulong b) { return a < 0 ? -1 : ((ulong)a > b) - ((ulong)a < b); }

// nextafter, among the halves.
INLINE float half_after(float from, float to) {
    if (!(from < to || from > to)) return from == to ? from : NAN;
    if (from == 0) return copysign(0x1p-24f, to);
    ushort bits;
    vstore_half(from, 0, (half *)&bits);
    bits += (from < to) == (from > 0) ? 1 : -1;
    return vload_half(0, (half *)&bits);
}

// Halves move as whole words, or some compilers would fetch or unpack them one by one.
INLINE float half_value(ushort bits) { return vload_half(0, (const half *)&bits); }
INLINE float4 half_values(uint2 bits) { return vloada_half4(0, (const half *)&bits); }
INLINE float8 eight_half_values(uint4 bits) { return (float8)(half_values(bits.lo), half_values(bits.hi)); }

INLINE uint2 four_half_bits(float4 values) {
    uint2 bits;
#if HAS_SM80  // these cards round a pair of floats in a quarter of the time that they take for one
    uint low, high;
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(low) : "f"(values.x), "f"(values.y));
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(high) : "f"(values.z), "f"(values.w));
    bits = (uint2)(low, high);
#else
    vstorea_half4(values, 0, (half *)&bits);
#endif
    return bits;
}

INLINE uint4 eight_half_bits(float8 values) {
    // Element by element, as parts of vectors crash Oclgrind's check for uninitialised values.
    const uint2 low = four_half_bits((float4)(values.s0, values.s1, values.s2, values.s3));
    const uint2 high = four_half_bits((float4)(values.s4, values.s5, values.s6, values.s7));
    return (uint4)(low.x, low.y, high.x, high.y);
}

// NaN in either gives NaN.
#define larger_double(a, b) ((a) < (b) || isnan(b) ? (b) : (a))
#if HAS_SM80  // an NVIDIA GPU of compute capability 8.0 or later
INLINE float larger_float(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#else
#define larger_float larger_double
#endif

#if HAS_SM80  // OpenCL 1.2's own fence need order memory only within a work-group, so only tests rely on it for more
#define fence_device() asm volatile("fence.acq_rel.gpu;" ::: "memory")
#else
#define fence_device() mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif
