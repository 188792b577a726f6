// Transforms of a few points in registers. `radix` is always a constant, so the loops unroll and the tables fold away.

// For each radix r up to 16 that needs them, the powers of its root of unity start at SMALL_ROOTS[ROOTS_OF(r)].
__constant point_t SMALL_ROOTS[] = {SMALL_ROOT_VALUES};
#define ROOTS_OF(radix) ((radix) == 16 ? 0 : (radix) == 3 ? 16 : (radix) == 5 ? 19 : 24)

INLINE void butterfly_2(point_t *v) {
    const point_t sum = v[0] + v[1];
    v[1] = v[0] - v[1];
    v[0] = sum;
}

INLINE void butterfly_4(point_t *v, const int step) {
    const point_t a = v[0] + v[2 * step], b = v[0] - v[2 * step];
    const point_t c = v[step] + v[3 * step], d = over_i(v[step] - v[3 * step]);
    v[0] = a + c, v[step] = b + d, v[2 * step] = a - c, v[3 * step] = b - d;
}

// 8 or 16 points, as a matrix of four rows: transform the columns, rotate, and transform the rows.
INLINE void butterfly_matrix(point_t *v, const int radix) {
    const int width = radix / 4;
    UNROLLED(column, width) butterfly_4(v + column, width);
    UNROLLED(row, 4) {
        UNROLLED(column, width) {
            const int exponent = row * column * (16 / radix);
            const point_t z = v[row * width + column];
            v[row * width + column] = exponent == 0 ? z : exponent == 4 ? over_i(z) : times(z, SMALL_ROOTS[exponent]);
        }
        if (width == 2) butterfly_2(v + row * width);
        else butterfly_4(v + row * width, 1);
    }
}

// 3, 5 or 7 points. Inputs j and radix - j meet conjugate roots, so their sum needs only cosines and their difference sines.
INLINE void butterfly_odd(point_t *v, const int radix) {
    const point_t first = v[0];
    point_t sums[3], differences[3];
    UNROLLED(j, radix / 2) {
        sums[j] = v[j + 1] + v[radix - 1 - j], differences[j] = over_i(v[radix - 1 - j] - v[j + 1]);
        v[0] += sums[j];
    }
    UNROLLED(k, radix / 2) {
        point_t even = first, odd = 0;
        UNROLLED(j, radix / 2) {
            const point_t root = SMALL_ROOTS[ROOTS_OF(radix) + (j + 1) * (k + 1) % radix];
            even += sums[j] * root.x, odd += differences[j] * root.y;
        }
        v[k + 1] = even + odd, v[radix - 1 - k] = even - odd;
    }
}

// Output k ends up at v[OUTPUT_PLACE(radix, k)].
#define OUTPUT_PLACE(radix, k) ((radix) < 8 ? (k) : (k) % 4 * ((radix) / 4) + (k) / 4)

INLINE void butterfly(point_t *v, const int radix) {
    if (radix == 2) butterfly_2(v);
    else if (radix == 4) butterfly_4(v, 1);
    else if (radix % 2) butterfly_odd(v, radix);
    else butterfly_matrix(v, radix);
}
