// The steps between transforms that work point by point. `y` is dense, and `x` has zeros after its available points.

enum { COPIED, WEIGHTED, MIRRORED, UNTANGLED_FROM_REAL, UNTANGLED_TO_REAL };

#define POINT(k) ((k) < p.available ? x[(int)(start + (k) * p.point_step)] * (point_t)(1, p.conjugates ? -1 : 1) : 0)

KERNEL fourier_points(__global point_t *y, __global const point_t *x, __global const point_t *table, const point_t scale,
                      const Sizes p) {
    uint outer = get_global_id(0);
    if (outer >= p.size) return;
    const uint inner = split_off(&outer, p.inner), k = split_off(&outer, p.points), mirror = p.length - k;
    const uint start = p.x_offset + outer * p.outer_step + inner * p.inner_step;
    point_t z;
    if (p.mode == COPIED) z = POINT(k);
    else if (p.mode == WEIGHTED) z = k < p.length ? times(POINT(k), table[k]) : 0;
    else if (p.mode == MIRRORED) {  // a real signal's whole spectrum, from its first half
        z = k <= mirror ? POINT(k) : conjugate(POINT(mirror));
        if (k == 0 || k == mirror) z.y = 0;
    } else {
        const bool wraps = p.mode == UNTANGLED_FROM_REAL;
        point_t other = POINT(wraps && k == 0 ? 0 : mirror);
        z = POINT(wraps && mirror == 0 ? 0 : k);
        if (!wraps && k == 0) z.y = other.y = 0;
        untangle(&z, &other, root_power(table, p.root_bits, k));
    }
    y[p.y_offset + get_global_id(0)] = z * scale;
}
