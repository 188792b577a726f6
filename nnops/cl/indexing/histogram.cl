// Counts integers into `y`, which starts as zeros. A count is below 2**31, so atomics touch only its low word. If the
// bins fit in local memory, each work-group counts there first.

#define IN_FLIGHT 8

KERNEL histogram(__global uint *y, __global const place_t *places, const Sizes p) {
    __local uint own[LOCAL_BINS];
    const uint local_bins = p.bins <= LOCAL_BINS ? p.bins : 0;
    __global uint *counts = y + 2ul * p.y_offset;
    for (uint bin = get_local_id(0); bin < local_bins; bin += GROUP) own[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint stride = get_global_size(0);
    for (uint start = get_global_id(0); start < p.size; start += IN_FLIGHT * stride) {
        ulong bins[IN_FLIGHT];  // unsigned, so that negative places are beyond the bins too
        UNROLLED(i, IN_FLIGHT) bins[i] = start + i * stride < p.size ? places[p.places_offset + start + i * stride] : -1l;
        UNROLLED(i, IN_FLIGHT) if (bins[i] < p.bins) {
            if (local_bins) atomic_inc(own + bins[i]);
            else atomic_inc(counts + 2 * bins[i]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint bin = get_local_id(0); bin < local_bins; bin += GROUP)
        if (own[bin]) atomic_add(counts + 2 * bin, own[bin]);
}
