// A map, a stencil or a copy. A work-item loads a run of RUN elements before it stores any, to keep several loads in flight.

#define AT(stream, i) (int)STREAM(p.walk, at, stream, i)
#define AT_SEAM(guard, i) HOLDS(p.walk, at, STREAMS - GUARDS + (guard), i)

FUNCTION

KERNEL elementwise(__global y_t *y, INPUTS, const Sizes p) {
    if (get_global_id(0) >= p.walk.units) return;
    uint at[STREAMS] = {0};
    LOCATE(p.walk, get_global_id(0), at);

    bool guarded[RUN];
    DECLARE_RUNS
    UNROLLED(i, RUN) {
        guarded[i] = IN_BOUNDS(p.walk, at, i);
        if (MASKS) FOR_GUARDS(stream) guarded[i] &= HOLDS(p.walk, at, stream, i);
        if (guarded[i]) { LOAD_TAPS(i) }
    }
    UNROLLED(i, RUN) {
        if (guarded[i]) STORE(i, compute(TAPS(i)));
#if FILLS
        else if (IN_BOUNDS(p.walk, at, i)) STORE(i, fill);
#endif
    }
}
