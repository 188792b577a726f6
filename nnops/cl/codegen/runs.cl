// Moves WIDTH neighbouring floats or halves between global memory and a private array of floats. WIDTH is 1, 4 or 8.
// If they are ALIGNED to a multiple of WIDTH, they move up to 16 bytes at a time. Drivers split `vload4` into four loads.

#define load_run(type, to, from) JOIN(load_run_of_, type)(to, from)
#define store_run(type, from, to) JOIN(store_run_of_, type)(from, to)

INLINE void load_run_of_float(float *to, __global const float *from) {
#if ALIGNED && WIDTH > 1
    UNROLLED(i, WIDTH / 4) vstore4(((__global const float4 *)from)[i], i, to);
#else
    UNROLLED(i, WIDTH) to[i] = from[i];
#endif
}

INLINE void store_run_of_float(const float *from, __global float *to) {
#if ALIGNED && WIDTH > 1
    UNROLLED(i, WIDTH / 4) ((__global float4 *)to)[i] = vload4(i, from);
#else
    UNROLLED(i, WIDTH) to[i] = from[i];
#endif
}

INLINE void load_run_of_half(float *to, __global const half *from) {
#if ALIGNED && WIDTH == 8
    vstore8(eight_half_values(*(__global const uint4 *)from), 0, to);
#elif ALIGNED && WIDTH == 4
    vstore4(half_values(*(__global const uint2 *)from), 0, to);
#else
    UNROLLED(i, WIDTH) to[i] = vload_half(i, from);
#endif
}

INLINE void store_run_of_half(const float *from, __global half *to) {
#if ALIGNED && WIDTH == 8
    *(__global uint4 *)to = eight_half_bits(vload8(0, from));
#elif ALIGNED && WIDTH == 4
    *(__global uint2 *)to = four_half_bits(vload4(0, from));
#else
    UNROLLED(i, WIDTH) vstore_half(from[i], i, to);
#endif
}
