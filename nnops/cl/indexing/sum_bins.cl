// One level of a tree of sums over weights that are sorted by bin. Each block of 2**FAN_BITS terms becomes one term of the
// next level, and each bin adds those of its terms that lie in no block that is wholly its own. So no work-item has a long
// loop, however the weights are spread, and the order of the additions is fixed.

#define FAN (1u << FAN_BITS)

static weight_t sum_of(__global const weight_t *terms, uint start, uint end) {
    weight_t sum = 0;
    for (; start < end; start++) sum += terms[start];
    return sum;
}

KERNEL sum_bins(__global weight_t *y, __global weight_t *next, __global const weight_t *terms, __global const long *ends,
                const Sizes p) {
    const uint here = get_global_id(0);
    if (here < p.blocks) next[here] = sum_of(terms, here * FAN, (here + 1) * FAN);
    if (here >= p.bins) return;
    const uint start = ((here ? ends[here - 1] : 0) + (1l << p.shift) - 1) >> p.shift, end = ends[here] >> p.shift;
    const uint head_end = min((start + FAN - 1) & -FAN, end), tail_start = max(end & -FAN, max(head_end, start));
    const weight_t sum = sum_of(terms, start, head_end) + sum_of(terms, tail_start, end);
    y[p.y_offset + here] = p.shift ? y[p.y_offset + here] + sum : sum;
}
