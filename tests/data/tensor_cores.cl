// Stands in for ptx.cl, fragments.cl, mma.cl and wgmma.cl, so that the rest of the tensor-core kernels runs on any device.
// Copies land at once, which is the earliest that they can. `persistent.cl` needs warps that wait for each other, so only a
// real GPU runs it.

typedef __local uchar *Stage;
#define stage_at(memory, offset) ((Stage)(memory) + (offset))
#define copy_chunk(to, from, present) *(__local uint4 *)(to) = (present) ? *(__global const uint4 *)(from) : (uint4)0
#define copy_reused_chunk copy_chunk
#define store_chunk(to, bits) *(__local uint4 *)(to) = vload4(0, bits)
#define load_chunk(from) *(__local uint4 *)(from)
#define keep(word)
#define copy_weights(to, from) \
    for (int i = get_local_id(0); i < WEIGHTS_BYTES / 16; i += GROUP) copy_chunk((to) + 16 * i, (from) + i, true)
#define end_copies()
#define await_copies(leaving)
#define store_if(wanted, to, words, count) if (wanted) UNROLLED(word, count) ((__global uint *)(to))[word] = words[word]
#define prefetch_line(from)
#define leave_registers_for(groups)

#ifdef SUMS
INLINE float4 tf32(float4 values) { return as_float4(as_uint4(values) & 0xffffe000u); }
INLINE float4 bfloat(float4 values) { return as_float4(as_uint4(values) + 0x8000u & 0xffff0000u); }

static __attribute__((noinline)) sum_t row_product(Stage inputs, Stage weights, uint row, uint column) {
    sum4 sums = 0;
    for (int chunk = 0; chunk < 8; chunk++) {
        const Stage a = inputs + CHUNK_AT(row, chunk), b = weights + CHUNK_AT(column, chunk);
#if QUANTIZED
        for (int i = 0; i < 4; i++) sums.x = dot_plus(((__local uint *)a)[i], ((__local uint *)b)[i], sums.x);
#elif X_IS_HALF
        for (int i = 0; i < 2; i++) sums += vload_half4(i, (__local half *)a) * vload_half4(i, (__local half *)b);
#else
        const float4 whole = *(__local float4 *)a, high = SPLITS ? as_float4(NEAREST_TF32(as_uint4(whole))) : tf32(whole);
        const float4 weight = tf32(*(__local float4 *)b);
        sums += high * weight;
        const uint4 second = *(__local uint4 *)(b + SPLITS * TILE_FILTERS * ROW_BYTES);
        if (PAIRS_RESTS) sums += bfloat(whole - high) * as_float4(second << 16) + bfloat(high) * as_float4(second & 0xffff0000u);
        else if (SPLITS) sums += tf32(whole - high) * weight + high * tf32(as_float4(second));
#endif
    }
    return sums.x + sums.y + sums.z + sums.w;
}

INLINE void add_products(SUMS(sums), Stage stage) {
    EACH_SUM(i, j, k) {
        const uint row = BLOCK_ROW(i) + k / 2 * 8 + LANE / 4, column = FIRST_COLUMN + 8 * j + LANE % 4 * 2 + k % 2;
        sums[i][j][k] += row_product(stage, stage + WEIGHTS_AT(0), row, column);
    }
}
#endif
