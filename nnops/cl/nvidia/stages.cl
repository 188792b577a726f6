// The stages of `tensor.cl`. Each holds one slice of the depth: TILE_PIXELS rows of inputs, and then TILE_FILTERS rows
// for each part of the weights. A warp sums BLOCKS_DOWN x BLOCKS_ACROSS blocks.

#define PARTS (1 + SPLITS)
#define WEIGHTS_AT(part) ((TILE_PIXELS + (part) * TILE_FILTERS) * ROW_BYTES)
#define WEIGHTS_BYTES (PARTS * TILE_FILTERS * ROW_BYTES)
#define STAGE_BYTES WEIGHTS_AT(PARTS)

// The bits of the nearest TF32. Cutting a number short would leave a rest of its own sign, and so a bias.
#define NEAREST_TF32(bits) ((bits) + 0x1000u & 0xffffe000u)

#if X_IS_HALF
#define CHUNK 8
typedef ushort bits_t;
#else
#define CHUNK 4
typedef uint bits_t;
#endif

INLINE void put_element(uint *chunk, int k, uint bits) { chunk[k * 4 / CHUNK] |= bits << k % (CHUNK / 4) * 16; }

// Filters are shuffled in four runs at a time, so that a lane's sums are FILTER_RUN neighbours in the result.
INLINE uint filter_in_row(uint row) {
    const uint runs = 4 * FILTER_RUN;
    return row / runs * runs + row % 8 / 2 * FILTER_RUN + row % runs / 8 * 2 + row % 2;
}

#define BLOCKS_DOWN (TILE_PIXELS / WARPS_DOWN / 16)
#define BLOCKS_ACROSS (TILE_FILTERS / WARPS_ACROSS / 8)
#define BLOCK_ROW(i) (((i) * WARPS_DOWN + WARP % WARPS_DOWN) * 16)
#define FIRST_COLUMN (WARP / WARPS_DOWN * BLOCKS_ACROSS * 8)
#define EACH_SUM(i, j, k) UNROLLED(i, BLOCKS_DOWN) UNROLLED(j, BLOCKS_ACROSS) UNROLLED(k, 4)
#define SUMS(name) sum_t name[BLOCKS_DOWN][BLOCKS_ACROSS][4]
