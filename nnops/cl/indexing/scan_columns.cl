// Running totals along the middle axis of a dense (outer, length, inner) array. A work-item takes one chunk of a column.
// With several chunks, a first launch stores each one's total. Once those are scanned, a second carries them in.

#define IN_FLIGHT 8

COMBINE

KERNEL scan_columns(__global total_t *y, __global const x_t *x, __global total_t *totals, const uint is_final,
                    const Sizes p) {
    const uint here = get_global_id(0), inner = p.inner.value;
    if (here >= p.items) return;
    uint outer = here;
    const uint column = split_off(&outer, p.inner), chunk = split_off(&outer, p.chunks), first = chunk * p.chunk;
    const uint start = (outer * p.length + first) * inner + column, size = min((uint)p.chunk, p.length - first);
    const bool carries = is_final && chunk > 0;
    total_t total = carries ? totals[here - inner] : 0;
    for (uint step = 0; step < size; step += IN_FLIGHT) {
        total_t values[IN_FLIGHT];
        UNROLLED(i, IN_FLIGHT) if (step + i < size) values[i] = LOAD(p.x_offset + start + (step + i) * inner);
        UNROLLED(i, IN_FLIGHT) if (step + i < size) {
            total = carries || step + i > 0 ? combine(total, values[i]) : values[i];
            if (is_final) y[p.y_offset + start + (step + i) * inner] = total;
        }
    }
    if (!is_final) totals[here] = total;
}
