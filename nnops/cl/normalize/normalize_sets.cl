// Normalisation in two passes. A reduction group first finds its set's Summary: each lane takes RUN elements a round,
// and summaries are merged by Chan's formula for a variance, or by rescaling for a softmax. It then writes the results,
// from registers if the set took one round. A set that is split among several work-groups takes two launches:
// SUMMARISE stores each part's summary in `summaries`, and WRITE merges those.

enum { WHOLE, SUMMARISE, WRITE };

typedef struct { value_t count, centre, total; } Summary;

// The maximum is kept finite, so that a part that holds only minus infinity totals 0 and not NaN.
#define EMPTY (Summary){0, CENTRE_IS_MAXIMUM ? LOWEST : 0, 0}

static inline Summary merge(Summary a, Summary b) {
    const value_t count = a.count + b.count;
    value_t centre = CENTRE_IS_MAXIMUM ? fmax(a.centre, b.centre) : 0;
    if (CENTRE_IS_MEAN) centre = a.centre + (b.centre - a.centre) * (b.count / fmax(count, 1));
    return (Summary){count, centre, moved(a.total, a.count, a.centre - centre) + moved(b.total, b.count, b.centre - centre)};
}

#define PIECE(i) (first + (i) / WIDTH * WIDTH * p.lanes)  // a lane's elements come in pieces of WIDTH neighbours
#define FOR_ROUNDS for (uint round = 0, first = begin; round < p.rounds; round++, first += RUN * p.lanes)
#define FOR_RUN UNROLLED(i, RUN) if (PIECE(i) < size)
#define FOR_PIECES FOR_RUN if (i % WIDTH == 0)
#if WIDTH > 1
#define LOAD_RUN FOR_PIECES load_run(x_t, run + i, x + (p.x_offset + place(set, PIECE(i), p)))
#define STORE_RUN FOR_PIECES store_run(y_t, run + i, y + (p.y_offset + place(set, PIECE(i), p)))
#else
#define LOAD_RUN FOR_RUN run[i] = ELEMENT(PIECE(i))
#define STORE_RUN FOR_RUN STORE(p.y_offset + place(set, PIECE(i), p), run[i])
#endif

KERNEL normalize_sets(__global y_t *y, __global const x_t *x, __global const value_t *scale,
                      __global const value_t *bias, __global Summary *summaries, const value_t eps,
                      const int phase, const Sizes p) {
    __local Summary slots[GROUP];
    const Member member = this_member(p);
    uint split = get_group_id(0);
    const uint number = split_off(&split, p.groups_per_split) * p.outputs.value + member.output;
    const Set set = set_at(number, p);
    const uint size = set.size, begin = split * p.rounds * RUN * p.lanes + member.lane * WIDTH;
    const value_t pivot = PIVOT(ELEMENT, set.size);

    value_t run[RUN] = {0};  // PoCL 7.1 crashes on a variable that may be unset across a barrier
    Summary summary = EMPTY;
    if (phase == WRITE) {
        for (uint part = member.lane; size && part < p.splits; part += p.lanes)
            summary = merge(summary, summaries[part * p.sets + number]);
    } else FOR_ROUNDS {
        Summary part = EMPTY;
        LOAD_RUN;
        FOR_RUN {
            part.count++;
            if (CENTRE_IS_MAXIMUM) part.centre = fmax(part.centre, run[i]);
            if (CENTRE_IS_MEAN) part.centre += run[i] - pivot;
        }
        if (CENTRE_IS_MEAN) part.centre /= fmax(part.count, 1);
        FOR_RUN part.total += term(run[i] - pivot - part.centre);
        summary = round ? merge(summary, part) : part;
    }
    ALL_REDUCE(slots, member, summary, merge);
    if (phase == SUMMARISE) {
        if (size && member.lane == 0) summaries[split * p.sets + number] = summary;
        return;
    }

    const value_t gain = factor(summary.total, summary.count, eps);
    FOR_ROUNDS {
        if (phase == WRITE || p.rounds > 1) LOAD_RUN;
        FOR_RUN {
            const value_t d = run[i] - pivot - summary.centre;
            run[i] = result(d, term(d), gain);
        }
        FOR_PIECES scale_piece(run + i, scale, bias, set, PIECE(i), p);
        STORE_RUN;
    }
}
