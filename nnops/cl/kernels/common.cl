// Included in every program. Kernels are OpenCL C 1.2, and assume no subgroups and no half arithmetic.

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)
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

INLINE float rounded_to_half(float value) {
    ushort bits;
    vstore_half(value, 0, (half *)&bits);
    return vload_half(0, (half *)&bits);
}

#define COMPLEX_PRODUCT(T, a, b) (T)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)
#define COMPLEX_QUOTIENT(T, a, b) (T)(a.x * b.x + a.y * b.y, a.y * b.x - a.x * b.y) / (b.x * b.x + b.y * b.y)
