// How the tensor-core kernel lays out local memory and registers.
//
// A stage holds one slice of the depth: TILE_PIXELS rows of inputs, and then TILE_FILTERS rows for each part of the
// weights. A row is eight chunks of 16 bytes, swizzled by XOR so that reading one chunk from each of eight rows
// meets no bank conflict.
// A warp sums BLOCKS_DOWN x BLOCKS_ACROSS blocks of 16 pixels by 8 filters. In a block, a lane holds two neighbours
// from column lane % 4 * 2, in rows lane / 4 and lane / 4 + 8.

#define ROW_BYTES 128
#define CHUNK_AT(row, chunk) ((row) * ROW_BYTES + (((chunk) ^ ((row) & 7)) << 4))
#define PARTS (1 + SPLITS)
#define WEIGHTS_AT(part) ((TILE_PIXELS + (part) * TILE_FILTERS) * ROW_BYTES)
#define WEIGHTS_BYTES (PARTS * TILE_FILTERS * ROW_BYTES)
#define STAGE_BYTES WEIGHTS_AT(PARTS)
#define TF32_BITS 0xffffe000u

#if X_IS_HALF
#define CHUNK 8
typedef ushort bits_t;
#else
#define CHUNK 4
typedef uint bits_t;
#endif

INLINE void put_element(uint *chunk, int k, uint bits) { chunk[k * 4 / CHUNK] |= bits << k % (CHUNK / 4) * 16; }

// Filters are shuffled in runs of four chunks, so that a lane's sums make whole chunks of the result.
INLINE uint filter_in_row(uint row) {
    return row / (4 * CHUNK) * (4 * CHUNK) + row % 8 / 2 * CHUNK + row % (4 * CHUNK) / 8 * 2 + row % 2;
}

#define BLOCKS_DOWN (TILE_PIXELS / WARPS_DOWN / 16)
#define BLOCKS_ACROSS (TILE_FILTERS / WARPS_ACROSS / 8)
#define LANE ((uint)get_local_id(0) % 32)
#define WARP ((uint)get_local_id(0) / 32)
#define BLOCK_ROW(i) (((i) * WARPS_DOWN + WARP % WARPS_DOWN) * 16)
#define FIRST_COLUMN (WARP / WARPS_DOWN * BLOCKS_ACROSS * 8)
#define EACH_SUM(i, j, k) UNROLLED(i, BLOCKS_DOWN) UNROLLED(j, BLOCKS_ACROSS) UNROLLED(k, 4)
