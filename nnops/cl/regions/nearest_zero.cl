// One axis of the exact Euclidean distance transform. `squares` has each element's squared distance to the nearest zero
// that differs only on the earlier axes, and the element looks along its line for the best of those.
//
// The best place never moves back as the element moves on. So one launch searches for every `every`th element of each line,
// and the next for those between, each only from the choice of the anchor before it to that of the anchor after it.

#pragma OPENCL FP_CONTRACT OFF

// The first axis starts from the input itself.
#define HEIGHT(index) (p.is_first ? (x[p.x_offset + (index)] ? (real_t)INFINITY : 0) : squares[p.squares_offset + (index)])

KERNEL nearest_zero(__global real_t *y, __global int *y_indices, __global const uchar *x, __global const real_t *squares,
                    __global const int *indices, __global int *choices, __global const int *anchors, const real_t spacing,
                    const real_t scale, const Sizes p) {
    uint line = get_global_id(0);
    const int inner = split_off(&line, p.inner), at = split_off(&line, p.count) * p.every, stride = p.inner.value;
    if (line >= p.outer) return;
    const int start = line * p.length * stride + inner;

    int low = 0, high = p.length - 1;
    if (p.anchors) {
        const int before = at / p.every / RADIX;
        __global const int *anchor = anchors + (line * p.anchors + before) * stride + inner;
        low = *anchor;
        if (before + 1 < p.anchors) high = max(low, anchor[stride]);
    }
    // Nothing that is further along the line than some candidate is in all can be better.
    const int guess = clamp(at, low, high);
    const int reach = min(sqrt((float)(HEIGHT(start + guess * stride) * scale)) * 1.001f + 1, 0x1p30f);
    const int bound = min((long)reach + abs(at - guess), (long)p.length);
    if (reach < 1 << 30) low = max(low, at - bound), high = min((long)high, (long)at + bound);

    real_t best = INFINITY;
    int choice = low;
    for (int place = low; place <= high; place++) {
        const real_t along = (at - place) * spacing, square = HEIGHT(start + place * stride) + along * along;
        if (square < best) best = square, choice = place;
    }
    if (p.every > 1) {
        choices[get_global_id(0)] = choice;
        return;
    }
    const int here = start + at * stride, chosen = start + choice * stride;
    y[p.y_offset + here] = p.is_last ? sqrt(best) : best;
    if (GIVES_INDICES) y_indices[p.y_indices_offset + here] = p.is_first ? chosen : indices[p.indices_offset + chosen];
}
