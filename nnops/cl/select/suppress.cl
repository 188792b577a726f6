// Non-maximum suppression, by one work-group that takes GROUP candidates at a time. Each is tested against the
// boxes kept so far, and then each survivor in turn is kept, and suppresses the later candidates that it overlaps.

typedef JOIN(value_t, 4) Box;

OVERLAPS

// Unlike fmin and fmax, one of these two returns a NaN that is given, so that the box's area is NaN.
INLINE value_t low(value_t a, value_t b) { return a < b ? a : b; }
INLINE value_t high(value_t a, value_t b) { return a < b ? b : a; }

INLINE bool clash(Box a, Box b, value_t threshold) { return overlaps(a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w, threshold); }

KERNEL suppress(__global long *kept, __global const value_t *boxes, __global const long *order,
                __global const long *classes, __global Box *kept_boxes, __global long *kept_classes,
                const value_t threshold, const Sizes p) {
    __local Box block[GROUP];
    __local long block_classes[GROUP];
    __local int alive[GROUP];
    const uint item = get_local_id(0);
    uint count = 0;
    for (uint first = 0; first < p.candidates && count < p.most; first += GROUP) {
        const uint size = min((uint)GROUP, p.candidates - first);
        const long index = order[p.order_offset + first + min(item, size - 1)];
        const long label = p.has_classes ? classes[p.classes_offset + index] : 0;
        __global const value_t *at = boxes + p.boxes_offset + 4 * index;
        const Box box = (Box)(low(at[0], at[2]), low(at[1], at[3]), high(at[0], at[2]), high(at[1], at[3]));
        bool is_clear = true;
        _Pragma("unroll 4") for (uint other = 0; other < count; other++)
            is_clear &= !(clash(kept_boxes[other], box, threshold) && kept_classes[other] == label);
        block[item] = box, block_classes[item] = label, alive[item] = is_clear;

        for (uint turn = 0; turn < size && count < p.most; turn++) {
            barrier(CLK_LOCAL_MEM_FENCE);
            const bool is_kept = alive[turn];
            if (is_kept && item > turn && block_classes[turn] == label && clash(block[turn], box, threshold))
                alive[item] = false;
            if (is_kept && item == turn)
                kept_boxes[count] = box, kept_classes[count] = label, kept[p.kept_offset + 1 + count] = index;
            count += is_kept;
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
    if (item == 0) kept[p.kept_offset] = count;
}
