// A map, a stencil or a copy. A work-item loads a run of RUN elements before it stores any, to keep several loads in flight.

#define AT(stream, i) (int)STREAM(p.walk, at, stream, i)
#define AT_SEAM(guard, i) HOLDS(p.walk, at, STREAMS - GUARDS + (guard), i)
// With a step that is compiled in, a run's loads share one address and differ only in their constant offsets.
#define AT_STEP(stream, i, step) ((long)(int)at[stream] + (i) * (step))

FUNCTION

KERNEL elementwise(__global y_t *y, INPUTS, const Sizes p) {
    if (get_global_id(0) >= p.walk.units) return;
    uint at[STREAMS] = {0};
    LOCATE(p.walk, get_global_id(0), at);

    bool guarded[RUN], is_near_seam = false;
    UNROLLED(i, RUN) {
        guarded[i] = IN_BOUNDS(p.walk, at, i);
        if (MASKS) FOR_GUARDS(stream) guarded[i] &= HOLDS(p.walk, at, stream, i);
    }
    if (!MASKS) FOR_GUARDS(stream) {  // a run's coordinates never descend
        const int first = STREAM(p.walk, at, stream, 0), last = STREAM(p.walk, at, stream, RUN - 1);
        is_near_seam |= last >= 0 && first < (int)p.walk.limit[stream];
    }

    DECLARE_RUNS
    if (is_near_seam) {
        UNROLLED(i, RUN) if (guarded[i]) { LOAD_TAPS_AT_SEAMS(i) }
    } else {
        UNROLLED(i, RUN) if (guarded[i]) { LOAD_TAPS(i) }
    }
    UNROLLED(i, RUN) {
        if (guarded[i]) STORE(i, compute(TAPS(i)));
#if FILLS
        else if (IN_BOUNDS(p.walk, at, i)) STORE(i, fill);
#endif
    }
}
