// The stages of `tensor.cl` and `persistent.cl`. Each holds one slice of the depth: TILE_PIXELS rows of inputs, and then
// TILE_FILTERS rows for each part of the weights. A warp sums BLOCKS_DOWN x BLOCKS_ACROSS blocks.
//
// With SPLITS, a float32 is its nearest TF32 and a rest, and a product is three: high by high, and each rest by the
// other's high. With PAIRS_RESTS the last two are one product of bfloat16 pairs, which takes half the time.
// Tensor cores round their sums towards zero, which would add up, so each slice of split products is summed apart.

#define PARTS (1 + SPLITS)
#define WEIGHTS_AT(part) ((TILE_PIXELS + (part) * TILE_FILTERS) * ROW_BYTES)
#define WEIGHTS_BYTES (PARTS * TILE_FILTERS * ROW_BYTES)
#define STAGE_BYTES WEIGHTS_AT(PARTS)

// The bits of the nearest TF32. Cutting a number short would leave a rest of its own sign, and so a bias.
#define NEAREST_TF32(bits) ((bits) + 0x1000u & 0xffffe000u)

INLINE uint two_bfloats(float first, float second) {
#if PAIRS_RESTS && HAS_SM80
    uint bits;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(bits) : "f"(first), "f"(second));
    return bits;
#else
    return (as_uint(first) + 0x8000u) >> 16 | (as_uint(second) + 0x8000u & 0xffff0000u);
#endif
}

#if X_IS_HALF
#define CHUNK 8
typedef ushort bits_t;
#else
#define CHUNK 4
typedef uint bits_t;
#endif

INLINE void put_element(uint *chunk, int k, uint bits) { chunk[k * 4 / CHUNK] |= bits << k % (CHUNK / 4) * 16; }

// The filter in a row of packed weights. Each 4 * FILTER_RUN filters are shuffled among themselves, so that a lane,
// which has two of every eight columns, gets FILTER_RUN neighbours in the result.
INLINE uint filter_in_row(uint row) {
    const uint runs = 4 * FILTER_RUN;
    return row / runs * runs + row % 8 / 2 * FILTER_RUN + row % runs / 8 * 2 + row % 2;
}

// The work-items that fetch the stages, and the team that holds a tile's sums.
#define TEAM (32 * WARPS_DOWN * WARPS_ACROSS)
#if TEAMS  // see persistent.cl
#define FETCHERS 128
#define TEAM_ITEM (((uint)get_local_id(0) - FETCHERS) % TEAM)
#define team_barrier() asm volatile("bar.sync 1, %0;" :: "n"(TEAM) : "memory")
#else
#define FETCHERS GROUP
#define TEAM_ITEM ((uint)get_local_id(0))
#define team_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

#define BLOCKS_DOWN (TILE_PIXELS / WARPS_DOWN / 16)
#define BLOCKS_ACROSS (TILE_FILTERS / WARPS_ACROSS / 8)
#define BLOCK_ROW(i) (((i) * WARPS_DOWN + TEAM_ITEM / 32 % WARPS_DOWN) * 16)
#define FIRST_COLUMN (WARPS_ACROSS == 1 ? 0 : TEAM_ITEM / 32 / WARPS_DOWN * BLOCKS_ACROSS * 8)
#define EACH_SUM(i, j, k) UNROLLED(i, BLOCKS_DOWN) UNROLLED(j, BLOCKS_ACROSS) UNROLLED(k, 4)
#define SUMS(name) sum_t name[BLOCKS_DOWN][BLOCKS_ACROSS][4]
