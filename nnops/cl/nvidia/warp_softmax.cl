// The running softmax of a warp's 16 queries. Four lanes, a quad, share two of them.

#define LOG_TOP 14
#define TOP ((float)(1 << LOG_TOP))  // in float32, the weight of a peak

INLINE float quad_max(float own) {
    UNROLLED(bit, 2) own = fmax(own, as_float(from_lane(as_uint(own), 1 << bit)));
    return own;
}

INLINE float quad_sum(float own) {
    UNROLLED(bit, 2) own += as_float(from_lane(as_uint(own), 1 << bit));
    return own;
}

// Word `i` of each part.
INLINE void split_pair(Step parts, int i, float2 pair) {
    parts[0][i] = two_halves(pair);
    if (SPLITS) parts[SPLITS][i] = two_halves(pair - two_floats(parts[0][i]));
}

// A lane's two queries. A total has only the lane's own keys until the end.
typedef struct { Block sums[VALUE_CHUNKS]; float peaks[2], totals[2], shrinking[2]; } Running;

// What a lane needs to turn products into scores. Its query `r` sees the keys before `ends[r]`, and all of its
// warp's queries see those before `first_end`.
typedef struct { __global const mask_t *mask[2]; int mask_step, ends[2], end, first_end; float scale; float4 numbers; } Scoring;

typedef JOIN(mask_t, 2) Pair, Terms[2];  // of a block of scores

// MASK_ROWS is 1 if all queries share a row of the mask, and 0 if there is none.
INLINE void load_mask(Terms *terms, int key, int keys, Scoring s) {
    const int first = key + OWN_COLUMN(0), step = MASK_IS_DENSE ? 1 : s.mask_step;
    UNROLLED(r, MASK_ROWS) {
        __global const mask_t *own = s.mask[r] + first * step;
        pin_pointer(own);
        UP_TO(j, keys / 8, KEYS / 8) {
            Pair pair = 0;
            if (8 * j < s.end - first) {
                if (MASK_IS_PAIRED) pair = *(__global const Pair *)(own + 8 * j);
                else pair.x = own[8 * j * step];
            }
            if (!MASK_IS_PAIRED && 8 * j + 1 < s.end - first) pair.y = own[(8 * j + 1) * step];
            terms[j][r] = pair;
        }
    }
}

INLINE void apply_masks(Block *scores, Terms *terms, int key, int keys, Scoring s) {
    const float4 numbers = s.numbers;
    if (SCALES_FIRST) UP_TO(j, keys / 8, KEYS / 8) UNROLLED(i, 4) {
        const Pair pair = terms[j][MASK_ROWS == 2 ? i / 2 : 0];
        scores[j][i] = MASKED(scores[j][i] * s.scale, i % 2 ? pair.y : pair.x);
    }
    if (key + keys > s.first_end) UNROLLED(r, 2) {
        const int seen = s.ends[r] - key - OWN_COLUMN(0);
        UP_TO(j, keys / 8, KEYS / 8) UNROLLED(i, 2) if (8 * j + i >= seen) scores[j][2 * r + i] = -INFINITY;
    }
}

// With no mask to add, the scale waits for the exponential.
INLINE float to_exponent(Scoring s) { return (SCALES_FIRST ? 1 : s.scale) * M_LOG2E_F; }

// Whether one instruction may scale a score and take off the peak, as rounding the scaled peak does no harm.
INLINE bool has_small_peaks(const Running *running, Scoring s) {
    return IS_HALF && fmax(fabs(running->peaks[0]), fabs(running->peaks[1])) * to_exponent(s) < 1024;
}

INLINE float highest(float peak, Block *scores, int r, int keys) {
    UP_TO(j, keys / 8, KEYS / 8) peak = fmax(peak, fmax(scores[j][2 * r], scores[j][2 * r + 1]));
    return peak;
}

INLINE void raise_peaks(Running *running, Block *scores, int keys, Scoring s) {
    UNROLLED(r, 2) {
        const float peak = quad_max(highest(running->peaks[r], scores, r, keys));
        running->shrinking[r] = power_of_two((running->peaks[r] - peak) * to_exponent(s));
        running->peaks[r] = peak, running->totals[r] *= running->shrinking[r];
    }
    if (IS_HALF) UNROLLED(j, VALUE_CHUNKS) UNROLLED(i, 4) running->sums[j][i] *= running->shrinking[i / 2];
}

// Returns each query's total of the weights.
INLINE float2 exponentiate(Step *weights, Block *scores, int keys, float2 shifts, Scoring s) {
    float totals[2];
    UP_TO(j, keys / 8, KEYS / 8) UNROLLED(r, 2) {
        const float2 exponents = fma((float2)(scores[j][2 * r], scores[j][2 * r + 1]), to_exponent(s), r ? shifts.y : shifts.x);
        const float2 pair = (float2)(power_of_two(exponents.x), power_of_two(exponents.y));
        totals[r] = j ? totals[r] + pair.x + pair.y : pair.x + pair.y;
        split_pair(weights[j / 2], j % 2 * 2 + r, pair);
    }
    return (float2)(totals[0], totals[1]);
}

// If it KEEPS_PEAKS, those so far serve for as long as no weight overflows a half. That spares the search for higher ones.
INLINE void weigh(Step *weights, Running *running, Block *scores, int keys, Scoring s) {
#define SHIFTS ((float2)(running->peaks[0], running->peaks[1]) * -to_exponent(s))
    float2 totals;
    bool needs_peaks = !KEEPS_PEAKS || any_in_warp(!has_small_peaks(running, s));
    if (!needs_peaks) {
        totals = exponentiate(weights, scores, keys, SHIFTS, s);
        needs_peaks = any_in_warp(fmax(totals.x, totals.y) > 0x1p15f);
    }
    if (needs_peaks) {
        raise_peaks(running, scores, keys, s);
        const bool are_small = has_small_peaks(running, s);
        if (!are_small) UP_TO(j, keys / 8, KEYS / 8) UNROLLED(i, 4) scores[j][i] -= running->peaks[i / 2];
        totals = exponentiate(weights, scores, keys, are_small ? SHIFTS : IS_HALF ? 0 : LOG_TOP, s);
    }
    running->totals[0] += totals.x, running->totals[1] += totals.y;
}
