// A reduction along axes. `lanes` work-items reduce one result together, and a work-group holds `group_results` results.
// With several `splits`, that many work-groups each store a partial total, and a second launch reduces those.

#ifdef BEATS  // the position of the first maximum or minimum; NaN beats any number
typedef struct { value_t value; ordinal_t ordinal; } Best;

static inline Best combine(Best a, Best b) {
    const bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
    const bool is_tie = a.value == b.value || (a_is_nan && b_is_nan);
    return (is_tie ? a.ordinal < b.ordinal : a_is_nan || a.value BEATS b.value) ? a : b;
}
#else
COMBINE
FINISH
#endif

// Stream 2 is a term's ordinal, and the operands' positions follow.
#define AT(stream, i) (int)STREAM(p.reduced, at, stream, i)

FUNCTION

KERNEL reduce(__global y_t *y, INPUTS, const Sizes p) {
    __local total_t totals[GROUP];
    uint split = get_group_id(0), item = get_local_id(0);
    const uint first_result = split_off(&split, p.groups) * p.group_results.value;
    const uint fast = p.along_rows ? split_off(&item, p.lanes) : split_off(&item, p.group_results);
    const uint lane = p.along_rows ? fast : item, result = first_result + (p.along_rows ? item : fast);

    total_t total = IDENTITY;
    if (result < p.kept.units) {
        uint origin[STREAMS] = {0};
        LOCATE(p.kept, result, origin);
        origin[0] = origin[2] = 0;
        for (uint unit = split * p.lanes.value + lane; unit < p.reduced.units; unit += p.splits * p.lanes.value) {
            uint at[STREAMS];
            UNROLLED(stream, STREAMS) at[stream] = origin[stream];
            LOCATE(p.reduced, unit, at);
            if (!HOLDS(p.reduced, at, 0, 0)) continue;
            total_t part = TERM(0);
            if (IS_FUSED && HOLDS(p.reduced, at, 0, RUN - 1)) {
                UNROLLED(i, RUN - 1) part = combine(part, TERM(i + 1));
            } else UNROLLED(i, RUN - 1) {  // beyond the end it reads the first term again, so no load waits for a branch
                const bool inside = HOLDS(p.reduced, at, 0, i + 1);
                const total_t value = TERM(inside ? i + 1 : 0);
                part = combine(part, inside ? value : IDENTITY);
            }
            total = combine(total, part);
        }
    }

    const uint here = get_local_id(0), lane_step = p.along_rows ? 1 : p.group_results.value;
    totals[here] = total;
    uint width = p.lanes.value / 2;
    for (; width * lane_step >= SUBGROUP; width /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < width) totals[here] = combine(totals[here], totals[here + width * lane_step]);
    }
    total = totals[here];
    for (; SUBGROUP > 1 && width > 0; width /= 2) COMBINE_IN_SUBGROUP(total, width * lane_step, combine);
    if (lane == 0 && result < p.kept.units) STORE(split * p.kept.units + result, total);
}
