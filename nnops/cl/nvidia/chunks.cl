// How the tensor-core kernels lay out local memory and registers.
//
// A row of local memory is eight chunks of 16 bytes, swizzled by XOR so that reading one chunk from each of eight rows
// meets no bank conflict. A step of a product takes two chunks of each row.
// A warp sums blocks of 16 rows by 8 columns. In a block, a lane holds two neighbours from column lane % 4 * 2, in rows
// lane / 4 and lane / 4 + 8.

#define ROW_BYTES 128
#define STEP_BYTES 32
#define CHUNK_AT(row, chunk) ((row) * ROW_BYTES + (((chunk) ^ ((row) & 7)) << 4))
#define LANE ((uint)get_local_id(0) % 32)
#define WARP ((uint)get_local_id(0) / 32)
