// What NVIDIA's GPUs have from compute capability 8.0 on. Local memory is addressed by 32-bit integers.

typedef uint Stage;
#define stage_at(memory, offset) ((uint)(size_t)(memory) + (offset))

INLINE void store_chunk(Stage to, const uint *bits) {
    asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" :: "r"(to), "r"(bits[0]), "r"(bits[1]), "r"(bits[2]), "r"(bits[3]));
}

INLINE uint4 load_chunk(Stage from) {
    uint a, b, c, d;
    asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];" : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(from) : "memory");
    return (uint4)(a, b, c, d);
}

// Keeps the compiler from working a value out again at each use.
#define keep(word) asm volatile("mov.b32 %0, %0;" : "+r"(word))

// Starts to copy 16 bytes. If they are not `present`, it reads nothing and writes zeros.
// A chunk that this compute unit will soon want again goes through its L1 cache. Any other is quicker without.
#define COPY_CHUNK(cache, to, from, present) \
    asm volatile("cp.async." cache ".shared.global [%0], [%1], 16, %2;" :: "r"(to), "l"(from), "r"(present ? 16 : 0))
INLINE void copy_chunk(Stage to, __global const void *from, bool present) { COPY_CHUNK("cg", to, from, present); }
INLINE void copy_reused_chunk(Stage to, __global const void *from, bool present) { COPY_CHUNK("ca", to, from, present); }
#define end_copies() asm volatile("cp.async.commit_group;" ::: "memory")
#define await_copies(leaving) asm volatile("cp.async.wait_group %0;" :: "n"(leaving) : "memory")

#define prefetch_line(from) asm volatile("prefetch.global.L1 [%0];" :: "l"(from))

// Stores two or four words by one predicated instruction. Around a plain store the compiler would put a branch.
#define STORE_IF(shape, words) "{ .reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted st.global." shape ".b32 [%1], " words "; }"
INLINE void store_if(int wanted, __global void *to, const uint *words, int count) {
    if (count == 2) asm volatile(STORE_IF("v2", "{%2,%3}") :: "r"(wanted), "l"(to), "r"(words[0]), "r"(words[1]));
    else asm volatile(STORE_IF("v4", "{%2,%3,%4,%5}") :: "r"(wanted), "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

// Four matrices of 8 rows by 16 bytes. Each lane names one row, and gets four bytes of each matrix.
#define LOAD_MATRICES(how, to, row)                                                        \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0,%1,%2,%3}, [%4];"    \
                 : "=r"((to)[0]), "=r"((to)[1]), "=r"((to)[2]), "=r"((to)[3]) : "r"(row) : "memory")
#define load_matrices(to, row) LOAD_MATRICES("", to, row)
#define load_transposed_matrices(to, row) LOAD_MATRICES(".trans", to, row)

// Adds the product of 16 rows by 8 columns to a block of sums. MMA is the instruction's shape and types.
#define multiply_block(sums, a, b)                                                                      \
    asm volatile("mma.sync.aligned." MMA " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"       \
                 : SUM((sums)[0]), SUM((sums)[1]), SUM((sums)[2]), SUM((sums)[3])                       \
                 : "r"((a)[0]), "r"((a)[1]), "r"((a)[2]), "r"((a)[3]), "r"((b)[0]), "r"((b)[1]))

// The rest is Hopper's wgmma. Four warps start each product together, and it runs in the background.
#define fence_registers() asm volatile(HOPPER("wgmma.fence.sync.aligned;") ::: "memory")
#define end_products() asm volatile(HOPPER("wgmma.commit_group.sync.aligned;") ::: "memory")
#define await_groups(leaving) asm volatile(HOPPER("wgmma.wait_group.sync.aligned " #leaving ";") ::: "memory")
#define fence_copies() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")

// So many work-groups must fit a compute unit. `programs.py` reads this comment, in a kernel that has wgmma.
#define leave_registers_for(groups) asm volatile("// groups at once: %0" :: "n"(groups))

// Keeps the compiler from moving its own uses of a register past this point.
#define pin_sum(sum) asm volatile("" : SUM(sum) :: "memory")
#define pin_operand(word) asm volatile("" : "+r"(word) :: "memory")

// A matrix descriptor: rows of 128 bytes in the 128-byte swizzle, with groups of eight rows adjacent.
INLINE ulong described(Stage rows, uint offset) {
    return upsample(1u << 30 | 8 * ROW_BYTES >> 4, (1u << 16) + ((rows & 0x3ffff) >> 4) + offset / 16);
}

// The same for a transposed operand whose rows go on in further panels, which are `apart` bytes from each other.
INLINE ulong described_panels(Stage rows, uint offset, uint apart) {
    return upsample(1u << 30 | 8 * ROW_BYTES >> 4, (apart / 16 << 16) + ((rows & 0x3ffff) >> 4) + offset / 16);
}
