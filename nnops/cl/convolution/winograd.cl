// What Winograd's three transforms share. Each multiplies a small matrix from both sides, by matrices that are
// compiled in, so that their zeros cost nothing.

#define POINT(row, column) points[((index * POINTS_DOWN + (row)) * POINTS_ACROSS + (column)) * p.blocks.value + block]

// to(i) = sum of matrix[i][k] * from(k)
#define TRANSFORM(type, rows, columns, MATRIX, to, from) do {                  \
    const sum_t matrix[rows][columns] = MATRIX;                                \
    UNROLLED(i, rows) {                                                        \
        type total = -(sum_t)0;  /* unlike +0, adding to it changes nothing */ \
        UNROLLED(k, columns) if (matrix[i][k] != 0) total += matrix[i][k] * (from); \
        to = total;                                                            \
    }                                                                          \
} while (0)
