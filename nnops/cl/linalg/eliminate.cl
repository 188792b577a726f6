// Gaussian elimination on small matrices in local memory. A work-group holds p.group_matrices of them, each beside up to
// p.chunk columns of its right-hand side. A matrix has one work-item for each row, and p.pitch is odd to spare the banks.
//
// Rows are never swapped. Each work-item finds the pivots for itself, and keeps the rows that have had their turn as bits.
// Step k reads column k and the pivot's row, and writes neither, so it needs only one barrier.
// Cholesky's factor comes of the same steps with the diagonal as pivots: column k, over the root of its pivot.

enum { SOLVE, INV, DET, SLOGDET, CHOLESKY };

#if IS_COMPLEX
INLINE value_t from_real(real_t x) { return (value_t)(x, 0); }
INLINE real_t real_of(value_t z) { return z.x; }
#else
INLINE value_t from_real(real_t x) { return x; }
INLINE real_t real_of(value_t x) { return x; }
#endif

ARITHMETIC

// The value over the power of two that brings it near 1.
INLINE value_t normalized(value_t value, int *exponent) {
    const real_t size = size_of(value);
    *exponent = size > 0 && size < INFINITY ? ilogb(size) : 0;
    return ldexp(value, -*exponent);
}

typedef struct {
    uint lane, matrix, first_column, columns;  // `columns` of the right-hand side. An idle work-item's lane is p.order.
    uint turn;                                 // the step at which its row was the pivot's, or p.order until then
    ulong used;
    value_t determinant;  // times 2**exponent, so that it can't overflow on the way
    int exponent;
} Own;

#define AT(row, column) m[(row) * p.pitch + (column)]
#define IS_ACTIVE (own->lane < p.order.value)

PHASE void load_matrix(__local value_t *m, __global const a_t *a, __global const b_t *b, Own *own, const Sizes p) {
    if (!IS_ACTIVE) return;
    const uint n = p.order.value, column = own->lane;
    uint at[STREAMS] = {0};
    LOCATE(p.stack, own->matrix, at);
    _Pragma("unroll 4") for (uint row = 0; row < n; row++) {
        const bool is_mirrored = p.goal == CHOLESKY && row < column;
        const uint i = is_mirrored ? column : row, j = is_mirrored ? row : column;
        const value_t value = LOAD_A((int)(p.a_offset + at[2] + i * p.a_row + j * p.a_column));
        AT(row, column) = is_mirrored ? conjugated(value)
            : p.goal == CHOLESKY && row == column ? from_real(real_of(value)) : value;
    }
    for (uint element = own->lane; element < n * p.chunk.value; element += n) {
        uint row = element;
        const uint place = split_off(&row, p.chunk), j = own->first_column + place;
        if (place < own->columns) AT(row, n + place) = p.goal == INV ? from_real(row == j)
            : LOAD_B((int)(p.b_offset + at[3] + row * p.b_row + j * p.b_column));
    }
}

// The largest element of column k in the unused rows. NaN wins, so that it reaches the result and is not taken for zero.
INLINE uint find_pivot(__local const value_t *m, ulong used, uint k, const Sizes p) {
    uint pivot = 0;
    real_t largest = -1;
    _Pragma("unroll 4") for (uint row = 0; row < p.order.value; row++, used >>= 1) {
        const real_t size = size_of(AT(row, k));
        if (!(used & 1) && (size > largest || size != size)) largest = size, pivot = row;
    }
    return pivot;
}

PHASE void eliminate_column(__local value_t *m, __local uchar *pivots, __global int *has_failed, Own *own, uint k,
                            const Sizes p) {
    if (!IS_ACTIVE) return;
    const uint row = p.goal == CHOLESKY ? k : find_pivot(m, own->used, k, p);
    const value_t pivot = AT(row, k);
    const bool fails = p.goal == CHOLESKY ? real_of(pivot) <= 0 : size_of(pivot) == 0;
    if (p.goal == DET || p.goal == SLOGDET) {
        int shift, more;
        const value_t product = times(own->determinant, normalized(pivot, &shift));
        own->determinant = normalized(popcount(own->used >> row) % 2 ? -product : product, &more);
        own->exponent += shift + more;
    } else if (fails && own->lane == row) atomic_or(has_failed, 1);
    own->used |= 1ul << row;
    if (own->lane == row) own->turn = k, pivots[k] = row;
    if (own->turn <= k || fails) return;

    const value_t factor = ratio(AT(own->lane, k), pivot);
    _Pragma("unroll 4") for (uint j = k + 1; j < p.order.value + own->columns; j++)
        AT(own->lane, j) -= times(factor, AT(row, j));
}

// Takes unknown k out of the earlier pivots' rows. Its own row is divided by the pivot only when it is stored.
PHASE void substitute(__local value_t *m, __local const uchar *pivots, Own *own, uint k, const Sizes p) {
    if (!IS_ACTIVE || own->turn >= k) return;
    const uint row = pivots[k], n = p.order.value;
    const value_t factor = ratio(AT(own->lane, k), AT(row, k));
    _Pragma("unroll 4") for (uint j = n; j < n + own->columns; j++) AT(own->lane, j) -= times(factor, AT(row, j));
}

PHASE void store_result(__global y_t *y, __local const value_t *m, __local const uchar *pivots, Own *own, const Sizes p) {
    if (!IS_ACTIVE) return;
    const uint n = p.order.value, lane = own->lane;
    const real_t size = size_of(own->determinant);
    if (p.goal == CHOLESKY) {
        const real_t root = sqrt(real_of(AT(lane, lane)));
        for (uint row = 0; row < n; row++)
            STORE((own->matrix * n + row) * n + lane, row > lane ? AT(row, lane) / root : from_real(row == lane ? root : 0));
    } else if (p.goal == DET) {
        if (lane == 0) STORE(own->matrix, size == 0 ? from_real(0) : ldexp(own->determinant, own->exponent));
    } else if (p.goal == SLOGDET) {
        if (lane == 0) STORE(own->matrix, size == 0 ? from_real(0) : sign_of(own->determinant));
        if (lane == 0) STORE(p.stack.units + own->matrix, from_real((log2(size) + own->exponent) * LOG_TWO));
    } else for (uint element = lane; element < n * p.chunk.value; element += n) {
        uint k = element;
        const uint place = split_off(&k, p.chunk), row = pivots[k];
        if (place < own->columns)
            STORE((own->matrix * n + k) * p.columns + own->first_column + place, ratio(AT(row, n + place), AT(row, k)));
    }
}

KERNEL eliminate(__global y_t *y, __global const a_t *a, __global const b_t *b, __global int *has_failed, const Sizes p) {
    __local value_t matrices[SLOTS];
    __local uchar all_pivots[GROUP];
    uint block = get_group_id(0), slot = get_local_id(0);
    const uint n = p.order.value, lane = split_off(&slot, p.order);
    Own own;
    own.first_column = split_off(&block, p.chunks) * p.chunk.value;
    own.columns = min(p.chunk.value, p.columns - own.first_column);
    own.matrix = block * p.group_matrices + slot;
    own.lane = slot < p.group_matrices && own.matrix < p.stack.units ? lane : n;
    own.turn = n, own.used = 0, own.determinant = from_real(1), own.exponent = 0;
    slot = min(slot, p.group_matrices - 1u);
    __local value_t *m = matrices + slot * n * p.pitch;
    __local uchar *pivots = all_pivots + slot * n;

    load_matrix(m, a, b, &own, p);
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint step = 0; step < (p.columns ? 2 * n - 1 : n); step++) {
        if (step < n) eliminate_column(m, pivots, has_failed, &own, step, p);
        else substitute(m, pivots, &own, 2 * n - 1 - step, p);
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    store_result(y + p.y_offset, m, pivots, &own, p);
}
