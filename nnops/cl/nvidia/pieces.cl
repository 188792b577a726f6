// How the kernels of `panels.cl` read and write global memory: in pieces of 16 bytes, or else element by element.

#if IS_HALF
#define PIECE 8
typedef ushort bits_t;
#else
#define PIECE 4
typedef uint bits_t;
#endif

// Unless it `is_gathered`, which the compiler knows, a row is made of whole and aligned pieces.
typedef struct { __global bits_t *start; int rows, columns, row_step, column_step; bool is_gathered; } Matrix;

INLINE bool is_within(Matrix m, int row, int column) { return (row < m.rows) & (column < m.columns); }

INLINE __global bits_t *element(Matrix m, int row, int column) {
    return m.start + (row * m.row_step + column * (m.is_gathered ? m.column_step : 1));
}

INLINE Matrix from(Matrix m, int row, int column) {
    m.start = element(m, row, column), m.rows -= row, m.columns -= column;
    return m;
}

// Beyond the matrix there are zeros.
INLINE uint4 load_piece(Matrix m, int row, int column) {
    if (!m.is_gathered) return is_within(m, row, column) ? *(__global const uint4 *)element(m, row, column) : 0;
    uint bits[PIECE], words[4] = {0};
    UNROLLED(i, PIECE) bits[i] = is_within(m, row, column + i) ? *element(m, row, column + i) : 0;
    UNROLLED(i, PIECE) words[i * 4 / PIECE] |= bits[i] << i % (PIECE / 4) * 16;
    return (uint4)(words[0], words[1], words[2], words[3]);
}

// A work-group shares out the pieces that fill some panels.
#define ACROSS(chunks) (((chunks) <= 4 ? 32 : 64) / PIECE)
#define DOWN(chunks) (GROUP / ACROSS(chunks))
#define PIECES(rows, chunks) (CEILING(chunks, 8) * CEILING(rows, DOWN(chunks)))
#define EACH_PIECE(n, panels) UP_TO(n, PIECES((panels).rows, (panels).chunks), 16)

// A piece `exists` if the panels have a place for it, and `is_within` if the matrix has it.
typedef struct { int row, column; uint place; __global void *address; bool exists, is_within; } Piece;

INLINE Piece own_piece(Panels panels, int n, Matrix m) {
    const int item = (uint)get_local_id(0) % GROUP, row = item / ACROSS(panels.chunks), column = item % ACROSS(panels.chunks) * PIECE;
    const int passes = CEILING(panels.rows, DOWN(panels.chunks)), panel = n / passes, down = n % passes * DOWN(panels.chunks);
    Piece piece = {row + down, column + 64 * panel};
    piece.place = place_in(panels, row, column / 8) + column % 8 * 2 + (panel * panels.rows + down) * ROW_BYTES;
    piece.address = element(m, row, column) + ((long)m.row_step * down + 64 * panel);
    piece.exists = piece.row < panels.rows, piece.is_within = down < (piece.column < m.columns ? m.rows - row : 0);
    return piece;
}

#if IS_HALF
INLINE void start_copy(Stage stage, Panels panels, Matrix m) {
    uint4 gathered[16];
    if (m.is_gathered) EACH_PIECE(n, panels) gathered[n] = load_piece(m, own_piece(panels, n, m).row, own_piece(panels, n, m).column);
    EACH_PIECE(n, panels) {
        const Piece at = own_piece(panels, n, m);
        if (!at.exists) continue;
        if (m.is_gathered) store_chunk(stage + at.place, (uint *)&gathered[n]);
        else copy_chunk(stage + at.place, at.address, at.is_within);
    }
}

// Four lanes that have one chunk each end up with one word of each chunk, and the other way round.
INLINE void transpose_in_quad(uint *words) {
    UNROLLED(bit, 2) UNROLLED(pair, 2) {
        const int low = pair << (1 - bit), high = low + (1 << bit);
        const bool is_high = LANE >> bit & 1;
        const uint first = words[low], second = words[high], other = from_lane(is_high ? first : second, 1 << bit);
        words[low] = is_high ? other : first, words[high] = is_high ? second : other;
    }
}

// Stores one of a lane's two rows of sums.
INLINE void store_row(Matrix y, int r, Block *sums) {
    UNROLLED(n, CEILING(RESULT_BLOCKS, 4)) {
        uint words[4] = {0};
        UNROLLED(j, 4) if (4 * n + j < RESULT_BLOCKS) words[j] = two_halves((float2)(sums[4 * n + j][2 * r], sums[4 * n + j][2 * r + 1]));
        if (y.is_gathered) UNROLLED(i, 8) {
            const int column = OWN_COLUMN(4 * n + i / 2) + i % 2;
            if (is_within(y, OWN_ROW(r), column)) *element(y, OWN_ROW(r), column) = words[i / 2] >> i % 2 * 16;
        } else {
            transpose_in_quad(words);
            const int column = 32 * n + LANE % 4 * 8;
            if (is_within(y, OWN_ROW(r), column)) *(__global uint4 *)element(y, OWN_ROW(r), column) = (uint4)(words[0], words[1], words[2], words[3]);
        }
    }
}
#else
INLINE void store_row(Matrix y, int r, Block *sums) {
    UNROLLED(j, RESULT_BLOCKS) if (is_within(y, OWN_ROW(r), OWN_COLUMN(j))) {
        __global float *to = (__global float *)element(y, OWN_ROW(r), OWN_COLUMN(j));
        if (!y.is_gathered) *(__global float2 *)to = (float2)(sums[j][2 * r], sums[j][2 * r + 1]);
        else UNROLLED(i, 2) if (OWN_COLUMN(j) + i < y.columns) to[i * y.column_step] = sums[j][2 * r + i];
    }
}
#endif
