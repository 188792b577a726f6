// What stacked products and attention share. A work-group is DOWN x ACROSS work-items, and multiplies two matrices
// through local memory, TERMS terms of each dot product at a time. A work-item has ITEM_ROWS rows of the result and
// some quads of its columns. Indices are unsigned, so they may wrap on the way to a position that is in range.

#if IS_CPU  // its driver would take many seconds to compile the unrolled loops
#undef UNROLLED
#define UNROLLED(i, count) _Pragma("nounroll") for (int i = 0; i < (count); i++)
#endif
#define INNERMOST(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

#define DOWN (GROUP / ACROSS)
#define ROWS (DOWN * ITEM_ROWS)
#define OWN_ROW(i) (4 * (down + (i) / 4 * DOWN) + (i) % 4)
#define OWN_QUAD(j) (across + (j) * ACROSS)

// A slice has TERMS terms for each of `count` rows or columns, its lines. The spare quad after each term's lines
// keeps a transposing write from hitting one memory bank.
#define SLICE_QUADS(count) ((count) / 4 + 1)

// The work-items share out a slice's elements. If `by_terms`, neighbours take neighbouring terms of one line.
#define LOADS(count) ((TERMS * (count) + GROUP - 1) / GROUP)
#define EACH_ELEMENT(count, by_terms, statement) UNROLLED(n, LOADS(count)) {                \
    const uint element = item + n * GROUP;                                                  \
    const uint line = by_terms ? element / TERMS : element % (count);                       \
    const uint term = by_terms ? element % TERMS : element / (count);                       \
    if (TERMS * (count) % GROUP == 0 || element < TERMS * (count)) statement;               \
}

// From global memory to registers, with zeros beyond the `lines` and `terms` that are left.
#define FETCH(held, count, by_terms, source, start, lines, line_step, terms, term_step)     \
    EACH_ELEMENT(count, by_terms, held[n] = (int)line < (int)(lines) && (int)term < (int)(terms) \
        ? LOAD(source, (uint)((start) + line * (line_step) + term * (term_step))) : 0)

#define PUT(slice, held, count, by_terms)                                                   \
    EACH_ELEMENT(count, by_terms, ((__local value_t *)(slice))[term * 4 * SLICE_QUADS(count) + line] = held[n])

// `left` is a slice of ROWS lines, and `right` one of ACROSS * `quads` quads.
#define MULTIPLY(sums, left, right, quads) UNROLLED(term, TERMS) {                          \
    value4 columns[quads];                                                                  \
    INNERMOST(j, quads) columns[j] = (right)[term * (ACROSS * (quads) + 1) + OWN_QUAD(j)];   \
    INNERMOST(i, ITEM_ROWS / 4) {                                                            \
        const value4 rows = (left)[term * SLICE_QUADS(ROWS) + down + i * DOWN];             \
        INNERMOST(j, quads) {                                                                \
            sums[4 * i + 0][j] += rows.x * columns[j], sums[4 * i + 1][j] += rows.y * columns[j]; \
            sums[4 * i + 2][j] += rows.z * columns[j], sums[4 * i + 3][j] += rows.w * columns[j]; \
        }                                                                                   \
    }                                                                                       \
}

#define LANE(quad, lane) ((lane) == 0 ? (quad).x : (lane) == 1 ? (quad).y : (lane) == 2 ? (quad).z : (quad).w)
