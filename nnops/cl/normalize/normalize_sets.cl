// Normalisation in two passes. A reduction group first finds its set's Summary: each lane takes RUN elements a round,
// and summaries are merged by Chan's formula for a variance, or by rescaling for a softmax. It then writes the results,
// from registers if the set took one round. A set that is split among several work-groups takes two launches:
// SUMMARISE stores each part's summary in `summaries`, and WRITE merges those.
// A mean is taken of the differences from a typical element, so that a large offset costs no accuracy. That pivot is
// the median of three, from places away from the set's ends, where images tend to have their odd pixels.

enum { WHOLE, SUMMARISE, WRITE };

TERM
MOVED
FACTOR
RESULT

typedef struct { value_t count, centre, total; } Summary;

// The maximum is kept finite, so that a part that holds only minus infinity totals 0 and not NaN.
#define EMPTY (Summary){0, CENTRE_IS_MAXIMUM ? LOWEST : 0, 0}

static inline Summary merge(Summary a, Summary b) {
    const value_t count = a.count + b.count;
    value_t centre = CENTRE_IS_MAXIMUM ? fmax(a.centre, b.centre) : 0;
    if (CENTRE_IS_MEAN) centre = a.centre + (b.centre - a.centre) * (b.count / fmax(count, 1));
    return (Summary){count, centre, moved(a.total, a.count, a.centre - centre) + moved(b.total, b.count, b.centre - centre)};
}

INLINE value_t median(value_t a, value_t b, value_t c) { return fmax(fmin(a, b), fmin(fmax(a, b), c)); }

#define FOR_ROUNDS for (uint round = 0, first = begin; round < p.rounds; round++, first += RUN * p.lanes)
#define FOR_RUN UNROLLED(i, RUN) if (first + i * p.lanes < size)

// Where an element of the set lies, from the set's start.
INLINE uint place(uint element, const Sizes p) {
    return INTERLEAVED ? element + quotient(element, p.width) * p.row_gap : element;
}

KERNEL normalize_sets(__global y_t *y, __global const x_t *x, __global const value_t *scale,
                      __global const value_t *bias, __global Summary *summaries, const value_t eps,
                      const int phase, const Sizes p) {
    __local Summary slots[GROUP];
    const Member member = this_member(p);
    uint split = get_group_id(0);
    const uint set = split_off(&split, p.groups_per_split) * p.outputs.value + member.output;
    const uint size = set < p.sets ? p.size : 0, begin = split * p.rounds * RUN * p.lanes + member.lane;
    uint image = set;
    const uint group = split_off(&image, p.groups);
    const uint start = image * p.groups.value * p.size + group * (INTERLEAVED ? p.width.value : p.size);
#define ELEMENT(i) LOAD(p.x_offset + start + place(i, p))
    const value_t pivot = CENTRE_IS_MEAN && size ? median(ELEMENT(size / 7), ELEMENT(size / 2), ELEMENT(size - 1 - size / 5)) : 0;

    value_t run[RUN] = {0};  // PoCL 7.1 crashes on a variable that may be unset across a barrier
    Summary summary = EMPTY;
    if (phase == WRITE) {
        for (uint part = member.lane; size && part < p.splits; part += p.lanes)
            summary = merge(summary, summaries[part * p.sets + set]);
    } else FOR_ROUNDS {
        Summary part = EMPTY;
        FOR_RUN run[i] = ELEMENT(first + i * p.lanes);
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
        if (size && member.lane == 0) summaries[split * p.sets + set] = summary;
        return;
    }

    const value_t gain = factor(summary.total, summary.count, eps);
    FOR_ROUNDS {
        if (phase == WRITE || p.rounds > 1) FOR_RUN run[i] = ELEMENT(first + i * p.lanes);
        FOR_RUN {
            const value_t d = run[i] - pivot - summary.centre;
            run[i] = result(d, term(d), gain);
            if (IS_AFFINE) {
                uint row = first + i * p.lanes;
                const uint column = split_off(&row, p.width);
                const uint channel = group * p.group_step + row * p.row_step + column * p.column_step;
                if (p.has_scale) run[i] *= scale[p.scale_offset + channel];
                if (p.has_bias) run[i] += bias[p.bias_offset + channel];
            }
        }
        FOR_RUN STORE(p.y_offset + start + place(first + i * p.lanes, p), run[i]);
    }
}
