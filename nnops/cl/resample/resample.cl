// Each output combines a box of inputs, whose sides come from `table`. A reduction group computes RUN outputs that have
// the same box: one position in RUN images or, BY_CHANNELS, in RUN channels. If the box is wide it is SHARED, and the
// group's lanes take its columns in turn. Otherwise a group is one work-item.

#define BLOCK 64  // taps are summed in blocks, which keeps long sums accurate; a maximum IS_EXACT anyway
#if SHARED
#define UNROLL _Pragma("unroll 4")
#else
#define UNROLL _Pragma("unroll 2")  // most windows are narrow
#endif

TERM
COMBINE
FINISH

typedef struct { total_t of[RUN]; } Totals;
typedef struct { uint entry, first, length; } Taps;

static inline Totals combine_all(Totals a, Totals b) {
    UNROLLED(i, RUN) a.of[i] = combine(a.of[i], b.of[i]);
    return a;
}

static inline Taps taps_at(__global const int *table, uint entry, const Sizes p) {
    return (Taps){entry, table[entry], table[p.entries + entry]};
}

#if BY_CHANNELS && X_IS_HALF
#define load_run(from) eight_half_values(*(__global const uint4 *)(from))
#define store_run(values, to) *(__global uint4 *)(to) = eight_half_bits(values)
#else
#define load_run(from) *(__global const float4 *)(from)
#define store_run(values, to) *(__global float4 *)(to) = (values)
#endif

#define DIVISOR(taps) (total_t)table[2 * p.entries + taps.entry]
#define WEIGHT(taps, tap) (WEIGHTED ? weights[tap * p.entries + taps.entry] : (total_t)1)
#define LINE(d, r) (p.x_offset + image * p.x_image + channel + p.channels.value * (columns.first + p.columns_size * \
    ((depth.first + (d) * p.depth_step) * p.rows_size + rows.first + (r) * p.rows_step)))
#define COLUMN(c) ((c) * p.columns_step * p.channels.value)

// Beyond the last image, a run reads its first one again.
INLINE void add_tap(total_t *totals, __global const x_t *x, uint index, total_t weight, int members, bool counts,
                    const Sizes p) {
#if BY_CHANNELS
    float values[RUN];
    JOIN(vstore, RUN)(load_run(x + index), 0, values);
#define VALUE(i) values[i]
#else
#define VALUE(i) LOAD(index + (i < members ? i : 0) * p.x_image)
#endif
    UNROLLED(i, RUN) {
        const total_t total = combine(totals[i], weight * term(VALUE(i), p.a));
        totals[i] = counts || IS_EXACT ? total : totals[i];
    }
}

KERNEL resample(__global y_t *y, __global const x_t *x, __global const int *table,
                __global const total_t *weights, const Sizes p) {
    const Member member = SHARED ? this_member(p) : (Member){get_local_id(0), 0};
    const uint unit = get_group_id(0) * p.outputs.value + member.output;
    uint image = unit;
    const uint position = split_off(&image, p.y_image) * (BY_CHANNELS ? RUN : 1);
    image *= BY_CHANNELS ? 1 : RUN;
    const int members = unit >= p.units ? 0 : BY_CHANNELS ? RUN : p.images - image;
    if (!SHARED && !members) return;

    uint rest = position;
    const uint channel = split_off(&rest, p.channels);
    const Taps columns = taps_at(table, p.depth_out + p.rows_out.value + split_off(&rest, p.columns_out), p);
    const Taps rows = taps_at(table, p.depth_out + split_off(&rest, p.rows_out), p);
    const Taps depth = taps_at(table, rest, p);

    const uint lanes = SHARED ? p.lanes : 1;
    Totals nothing;
    UNROLLED(i, RUN) nothing.of[i] = IDENTITY;
    Totals totals = nothing;
#if NARROW_COLUMNS
    // Unrolled, with every load in flight at once. Beyond a side's end it reads the first tap again, which a sum drops.
    UNROLLED(r, NARROW_ROWS) UNROLLED(c, NARROW_COLUMNS) {
        const uint row = r < rows.length ? r : 0, column = c < columns.length ? c : 0;
        const total_t weight = WEIGHT(depth, 0) * WEIGHT(rows, row) * WEIGHT(columns, column);
        add_tap(totals.of, x, LINE(0, row) + COLUMN(column), weight, members, row == r && column == c, p);
    }
#else
    for (uint d = 0; members && d < depth.length; d++)
    for (uint r = 0; r < rows.length; r++) {
        const uint line = LINE(d, r);
        const total_t line_weight = WEIGHT(depth, d) * WEIGHT(rows, r);
        for (uint block = member.lane; block < columns.length; block += BLOCK * lanes) {
            const uint end = min(block + BLOCK * lanes, columns.length);
            Totals part = IS_EXACT ? totals : nothing;
            UNROLL for (uint c = block; c < end; c += lanes)
                add_tap(part.of, x, line + COLUMN(c), line_weight * WEIGHT(columns, c), members, true, p);
            totals = IS_EXACT ? part : combine_all(totals, part);
        }
    }
#endif

#if SHARED
    __local Totals slots[GROUP];
    ALL_REDUCE(slots, member, totals, combine_all);
#endif
    const total_t divisor = DIVISOR(depth) * DIVISOR(rows) * DIVISOR(columns);
#if BY_CHANNELS
    float results[RUN];
    UNROLLED(i, RUN) results[i] = finish(totals.of[i], divisor, p.b, p.c);
    store_run(JOIN(vload, RUN)(0, results), y + (p.y_offset + unit * RUN));
#else
    UNROLLED(i, RUN) if (i < members && member.lane == 0)
        STORE(p.y_offset + (image + i) * p.y_image.value + position, finish(totals.of[i], divisor, p.b, p.c));
#endif
}
