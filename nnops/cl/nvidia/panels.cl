// The operands of products in which each warp has 16 rows: the left one in registers, and the right one in local memory.
// Both are halves. With SPLITS, each has a high part and a low part.

#define ROWS (GROUP / 2)
#define PARTS (1 + SPLITS)
#define CEILING(n, unit) (((n) + (unit) - 1) / (unit))

// A loop whose bound is an argument might be unrolled in part, before that is known.
#define UP_TO(i, count, most) UNROLLED(i, most) if (i >= (count)) {} else

// A lane's share of 8 columns of sums, and of 16 terms of the left operand.
typedef float Block[4];
typedef uint Step[PARTS][4];
#define OWN_ROW(r) ((int)(WARP * 16 + (r) * 8 + LANE / 4))
#define OWN_COLUMN(block) (8 * (block) + (int)(LANE % 4 * 2))

// A matrix in a stage, cut into panels that are eight chunks wide. Its low part comes `part_bytes` later.
typedef struct { int start, rows, first_chunk, chunks, part_bytes; } Panels;

INLINE uint place_in(Panels panels, uint row, uint chunk) {
    chunk += panels.first_chunk;
    return panels.start + chunk / 8 * panels.rows * ROW_BYTES + CHUNK_AT(row, chunk % 8);
}

// The products of split operands are low by high, high by low, and high by high. The small ones come first, as each
// addition to a large sum loses up to its last bit, towards zero.
#define PRODUCTS (1 + 2 * SPLITS)
#define LEFT_PART(product) (SPLITS && (product) == 0)
#define RIGHT_PART(product) ((product) == 1)
