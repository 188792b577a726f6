// A kernel may run before the check of its indices has ended, so it keeps them in range. Negative ones count from the end.
INLINE int clamped_index(long index, long count) { return clamp(index < 0 ? index + count : index, 0l, count - 1); }
