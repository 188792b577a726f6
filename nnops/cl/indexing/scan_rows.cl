// Running totals along the rows of a dense matrix, with the two launches of scan_columns.cl. A work-group takes a few short
// rows, or a chunk of a long one, a tile at a time. The tile passes through local memory, so that global memory is read
// in order while each work-item gets RUN consecutive elements. p.lanes work-items share a row.

#define SLOT(index) ((index) + (index) / 32)  // keeps the runs' starts in different banks

COMBINE

KERNEL scan_rows(__global total_t *y, __global const x_t *x, __global total_t *totals, const uint is_final,
                 const Sizes p) {
    __local total_t tile[SLOT(RUN * GROUP)], partial[2][GROUP];
    const uint item = get_local_id(0);
    uint block = get_group_id(0), own_row = item;
    const uint chunk = split_off(&block, p.chunks), lane = split_off(&own_row, p.lanes);
    const uint first_row = block * p.tile_rows, rows = min((uint)p.tile_rows, p.rows - first_row);
    const uint first = chunk * p.chunk, end = first + min((uint)p.chunk, p.length - first);
    bool carries = is_final && chunk > 0;
    total_t carry = carries ? totals[get_group_id(0) - 1] : 0;

    for (uint column = first; column < end; column += RUN * GROUP) {
        const uint width = min((uint)RUN * GROUP, end - column), size = rows * width, start = first_row * p.length + column;
        total_t values[RUN];
        UNROLLED(i, RUN) if (i * GROUP + item < size) values[i] = LOAD(p.x_offset + start + i * GROUP + item);
        UNROLLED(i, RUN) if (i * GROUP + item < size) tile[SLOT(i * GROUP + item)] = values[i];
        barrier(CLK_LOCAL_MEM_FENCE);

        // The totals within each run.
        const uint run = own_row * width + lane * RUN;
        const int count = own_row < rows ? (int)width - (int)lane * RUN : 0;
        total_t total = 0;
        UNROLLED(i, RUN) if (i < count)
            values[i] = total = i ? combine(total, tile[SLOT(run + i)]) : tile[SLOT(run)];

        // The totals of the runs so far, by doubling the distance that each covers: in its subgroup, and then before it.
        const uint place = item & (SUBGROUP - 1);
        for (uint distance = 1; distance < min(p.lanes.value, SUBGROUP); distance *= 2) {
            total_t earlier;
            SHUFFLE(earlier, total, -min(distance, place));
            if (min(lane, place) >= distance) total = combine(earlier, total);
        }
        uint side = 0;
        partial[side][item] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint covered = 0; covered + 1 < p.lanes.value && covered + SUBGROUP < GROUP; covered += covered + SUBGROUP) {
            const uint distance = place + 1 + covered;
            if (lane >= distance) total = combine(partial[side][item - distance], total);
            partial[side ^= 1][item] = total;
            barrier(CLK_LOCAL_MEM_FENCE);
        }

        total_t before = lane ? partial[side][item - 1] : carry;
        if (lane && carries) before = combine(carry, before);
        if (is_final) UNROLLED(i, RUN) if (i < count)
            tile[SLOT(run + i)] = lane || carries ? combine(before, values[i]) : values[i];
        const total_t whole = partial[side][(width - 1) / RUN];
        carry = carries ? combine(carry, whole) : whole, carries = true;
        barrier(CLK_LOCAL_MEM_FENCE);

        if (is_final) UNROLLED(i, RUN) if (i * GROUP + item < size)
            y[p.y_offset + start + i * GROUP + item] = tile[SLOT(i * GROUP + item)];
    }
    if (!is_final && item == 0) totals[get_group_id(0)] = carry;
}
