// What NVIDIA's GPUs have from compute capability 8.0 on. Local memory is addressed by 32-bit integers.

typedef float Sums[BLOCKS_DOWN][BLOCKS_ACROSS][4];
typedef uint Stage;
#define stage_at(memory, offset) ((uint)(size_t)(memory) + (offset))

INLINE void store_chunk(Stage to, const uint *bits) {
    asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" :: "r"(to), "r"(bits[0]), "r"(bits[1]), "r"(bits[2]), "r"(bits[3]));
}

// Starts to copy 16 bytes. If they are not `present`, it reads nothing and writes zeros.
INLINE void copy_chunk(Stage to, __global const void *from, bool present) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(present ? 16 : 0));
}
#define end_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#define await_copies(leaving) asm volatile("cp.async.wait_group %0;" :: "n"(leaving) : "memory")

// Four matrices of 8 rows by 16 bytes. Each lane names one row, and gets four bytes of each matrix.
INLINE void load_matrices(uint *to, Stage row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(row) : "memory");
}

// A block's inputs for one of a slice's four steps. With SPLITS, they are cut into TF32 and the rest.
INLINE void load_inputs(uint parts[PARTS][4], Stage stage, int block, int step) {
    load_matrices(parts[0], stage + CHUNK_AT(BLOCK_ROW(block) + LANE % 16, 2 * step + LANE / 16));
#if SPLITS
    UNROLLED(k, 4) {
        const uint high = parts[0][k] & TF32_BITS;
        parts[1][k] = as_uint(as_float(parts[0][k]) - as_float(high)), parts[0][k] = high;
    }
#endif
}
