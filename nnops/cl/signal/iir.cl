// SECTIONS recursive filters of order ORDER, in transposed direct form II. A work-item filters one run, or with two
// PARTS the pair of runs that make a complex one.
//
// Runs lie far apart in memory, so the work-group moves STEPS samples of each through a block in local memory:
// neighbouring items load and store neighbouring samples of one run, and in between each item filters its own rows.

#define STATES (SECTIONS * ORDER)
#define ROWS (GROUP * PARTS)
#if STATES <= 32  // so that the state stays in registers
#define EACH UNROLLED
#else
#define EACH(i, count) for (int i = 0; i < (count); i++)
#endif

// READ and WRITE take the real part's address, and the distance to the imaginary part.
#if PARTS == 2
typedef JOIN(value_t, 2) sample_t;
#define READ(from, apart) ((sample_t)((from)[0], (from)[apart]))
#define WRITE(to, apart, value) ((to)[0] = (value).x, (to)[apart] = (value).y)
INLINE sample_t times(sample_t a, sample_t b) { return a.x * b + a.y * (sample_t)(-b.y, b.x); }
#else
typedef value_t sample_t;
#define READ(from, apart) ((from)[0])
#define WRITE(to, apart, value) ((to)[0] = (value))
INLINE sample_t times(sample_t a, sample_t b) { return a * b; }
#endif

#define COEFFICIENT(section, which, k) READ(coefficients + ((2 * (section) + (which)) * (ORDER + 1) + (k)) * PARTS, 1)

INLINE sample_t filtered(sample_t x, sample_t *state, __global const value_t *restrict coefficients) {
    EACH(section, SECTIONS) {
        sample_t *z = state + section * ORDER;
        const sample_t y = times(COEFFICIENT(section, 0, 0), x) + z[0];
        EACH(k, ORDER) {
            const sample_t later = k + 1 < ORDER ? z[(k + 1) % ORDER] : (sample_t)0;
            z[k] = times(COEFFICIENT(section, 0, k + 1), x) + later - times(COEFFICIENT(section, 1, k + 1), y);
        }
        x = y;
    }
    return x;
}

// The first pass starts from zeros, and leaves in `out` the `starts` that are yet to be carried: the given state for
// a line's first chunk, and for each other one the state in which the chunk before it ended.
KERNEL iir(__global value_t *restrict out, __global const value_t *restrict x,
           __global const value_t *restrict coefficients, __global const value_t *restrict starts, const Sizes p) {
    __local value_t block[ROWS * (STEPS + 1)];  // the odd pitch spreads a column over the banks
    __local int firsts[ROWS], lengths[ROWS];
    const int item = get_local_id(0), run = get_global_id(0) * PARTS, direction = p.is_reversed ? -1 : 1;
    uint chunk = run;
    const int line = split_off(&chunk, p.lines), time = run < p.runs ? chunk * p.chunk : 0;
    const int length = run < p.runs ? min(p.chunk, p.length - time) : 0;
    UNROLLED(part, PARTS) {
        firsts[item * PARTS + part] = (line + part) * p.length + (p.is_reversed ? p.length - 1 - time : time);
        lengths[item * PARTS + part] = length;
    }
    sample_t state[STATES];
    const bool has_start = p.has_starts && run < (p.is_final ? p.runs : p.lines.value);
    EACH(k, STATES) {
        state[k] = has_start ? READ(starts + p.starts_offset + run * STATES + k, STATES) : (sample_t)0;
        if (!p.is_final && run < p.lines.value) WRITE(out + p.out_offset + run * STATES + k, STATES, state[k]);
        if (!p.is_final) state[k] = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int done = 0; done < p.chunk; done += STEPS) {
#pragma unroll 8
        for (int i = 0; i < PARTS * STEPS; i++) {
            const uint cell = i * GROUP + item, row = cell / STEPS, step = cell % STEPS;
            const int t = done + step;
            block[cell + row] = t < lengths[row] ? x[p.x_offset + firsts[row] + direction * t] : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        __local value_t *own = block + item * PARTS * (STEPS + 1);
        for (int step = 0; step < min(STEPS, length - done); step++) {
            const sample_t y = filtered(READ(own + step, STEPS + 1), state, coefficients + p.coefficients_offset);
            WRITE(own + step, STEPS + 1, y);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        // An item stores the very cells that it loads next, so no barrier is needed between the two.
        for (int i = 0; i < (p.is_final ? PARTS * STEPS : 0); i++) {
            const uint cell = i * GROUP + item, row = cell / STEPS, step = cell % STEPS;
            const int t = done + step;
            if (t < lengths[row]) out[p.out_offset + firsts[row] + direction * t] = block[cell + row];
        }
    }

    const int place = p.is_final ? p.lines.value * p.length + line * STATES : (run + p.lines.value) * STATES;
    if (run < p.runs && (!p.is_final || run + p.lines.value >= p.runs))
        EACH(k, STATES) WRITE(out + p.out_offset + place + k, STATES, state[k]);
}
