// Running totals along the middle axis of a dense (outer, length, inner) array. A work-item takes one chunk.
// A first launch stores each chunk's total. Once those are scanned, a second carries them into the chunks.

COMBINE

KERNEL scan(__global total_t *y, __global const total_t *x, __global total_t *totals, const uint is_final,
            const Sizes p) {
    const uint here = get_global_id(0), inner = p.inner.value;
    if (here >= p.items) return;
    uint outer = here;
    const uint column = split_off(&outer, p.inner), chunk = split_off(&outer, p.chunks), first = chunk * p.chunk;
    uint at = (outer * p.length + first) * inner + column;
    total_t total = x[at];
    if (is_final && chunk > 0) total = combine(totals[here - inner], total);
    for (uint left = min((uint)p.chunk, p.length - first);; total = combine(total, x[at += inner])) {
        if (is_final) y[p.y_offset + at] = total;
        if (--left == 0) break;
    }
    if (!is_final) totals[here] = total;
}
