// Counts the keys of each tile by bucket, into an array of (rows, buckets, tiles). Its running totals along each row then
// say where each tile's share of each bucket ends.

KERNEL count_buckets(__global uint *counts, __global const key_t *x, const uint shift, const Sizes p) {
    __local uint own[BUCKETS];
    uint row = get_group_id(0);
    const uint tile = split_off(&row, p.tiles), first = tile * p.tile, size = min((uint)p.tile, p.length - first);
    x += p.x_offset + row * p.length + first;
    for (uint bucket = get_local_id(0); bucket < BUCKETS; bucket += GROUP) own[bucket] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    key_t keys[RUN];
    UNROLLED(i, RUN) keys[i] = x[min(i * GROUP + (uint)get_local_id(0), size - 1)];
    UNROLLED(i, RUN) if (i * GROUP + get_local_id(0) < size) atomic_inc(own + BUCKET(keys[i]));
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint bucket = get_local_id(0); bucket < BUCKETS; bucket += GROUP)
        counts[(row * BUCKETS + bucket) * p.tiles.value + tile] = own[bucket];
}
