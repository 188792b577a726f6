// A polyphase filter. A work-item makes one output. `position_t` holds the product of the two rates.
KERNEL upfirdn(__global value_t *y, __global const value_t *x, __global const value_t *h, const Sizes p) {
    const uint here = get_global_id(0);
    if (here >= p.size) return;
    uint line = here, period = split_off(&line, p.outputs);
    const uint within = split_off(&period, p.up);
    const position_t position = (position_t)within * p.down + p.first_phase;
    const int at = period * p.down + p.first_sample + position / p.up.value, phase = position % p.up.value;
    // Term j reads h[phase + j * up] and x[at - j], which must both exist.
    const int first = max(0, at - p.length + 1);
    const int end = min(at + 1, (int)quotient(p.taps - phase + p.up.value - 1, p.up));
    const int sample = p.x_offset + line * p.length + at, tap = p.h_offset + phase;
    value_t total = 0;
#pragma unroll 4
    for (int j = first; j < end; j++) total += h[tap + j * p.up.value] * x[sample - j];
    y[p.y_offset + here] = total;
}
