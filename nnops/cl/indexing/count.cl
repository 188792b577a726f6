// 0, 1, 2, and so on.

KERNEL count(__global y_t *y, const Sizes p) {
    if (get_global_id(0) < p.size) y[p.y_offset + get_global_id(0)] = get_global_id(0);
}
