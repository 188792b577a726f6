// Implicit GEMM on tensor cores. Slices of the depth stream into a ring of stages, AHEAD of the one being multiplied.
// A group's channels are whole chunks, unless X_GATHERS. `parts` has the weights from tensor_weights.cl.
//
// With SPLITS, a float32 product is three TF32 ones. Tensor cores round their sums towards zero, which would add up,
// so each slice is then summed apart. If QUANTIZED, an element is a word of four bytes.
//
// With SPLIT_K, `p.shares` work-groups share out a tile's slices. Each leaves its sums in `partials` and counts itself
// in `arrivals`. The last to arrive adds them all up in one fixed order, so the result doesn't depend on which that is.

#define ROWS_AT_ONCE (GROUP / 8)
#define X_ROWS (TILE_PIXELS / ROWS_AT_ONCE)
#define AHEAD (STAGES - 1 - LAG)
REQUIRE(TILE_PIXELS % ROWS_AT_ONCE == 0 && BLOCKS_ACROSS % 4 == 0 && AHEAD > 0);

// A lane's outputs, as 2 * BLOCKS_DOWN pixels by BLOCKS_ACROSS / 2 quads of filters.
#define OWN_PIXEL(i) (tile * TILE_PIXELS + BLOCK_ROW((i) / 2) + (i) % 2 * 8 + LANE / 4)
#define OWN_FILTER(quad) \
    (in_group + FIRST_COLUMN + ((quad) * 4 / FILTER_RUN * 4 + LANE % 4) * FILTER_RUN + (quad) * 4 % FILTER_RUN)
#define OWN_SUM(i, quad, k) sums[(i) / 2][2 * (quad) + (k) / 2][(i) % 2 * 2 + (k) % 2]
#define OWN_QUAD(i, quad) (sum4)(OWN_SUM(i, quad, 0), OWN_SUM(i, quad, 1), OWN_SUM(i, quad, 2), OWN_SUM(i, quad, 3))

#if QUANTIZED
#define X_PADDING p.x_padding
#else
#define X_PADDING 0
#endif

// Each work-item fetches the same chunk of X_ROWS rows.
INLINE void fetch_inputs(Stage stage, uint slice, __global const x_t *x, const Point *origins, const Sizes p) {
    const uint item = get_local_id(0), term = (slice * 8 + item % 8) * CHUNK;
    stage += CHUNK_AT(item / 8, item % 8);
#if X_GATHERS
    uint chunks[X_ROWS][4] = {{0}};
    UNROLLED(k, CHUNK) {
        const Point offset = term_offset(term + k, p);
        bits_t elements[X_ROWS];
        UNROLLED(i, X_ROWS) {
            const bool inside = (term + k < p.depth) & is_inside(origins[i], offset, p);
            elements[i] = inside ? ((__global const bits_t *)x)[origins[i].position + offset.position] : X_PADDING;
        }
        UNROLLED(i, X_ROWS) put_element(chunks[i], k, elements[i]);
    }
    UNROLLED(i, X_ROWS) store_chunk(stage + i * GROUP * 16, chunks[i]);
#else
    const Point offset = term_offset(term, p);
    UNROLLED(i, X_ROWS) {
        const bool inside = (term < p.depth) & is_inside(origins[i], offset, p);
        const uint padding[4] = {X_PADDING, X_PADDING, X_PADDING, X_PADDING};
        if (X_PADDING && !inside) store_chunk(stage + i * GROUP * 16, padding);
        else copy_chunk(stage + i * GROUP * 16, x + (origins[i].position + offset.position), inside);
    }
#endif
}

#if SPLIT_K
#define SPLIT_K_PARAMETERS __global sum4 *partials, __global uint *arrivals,
#define TILE_QUADS (TILE_PIXELS * TILE_FILTERS / 4)
#define EACH_BLOCK(i, j) UNROLLED(i, BLOCKS_DOWN) UNROLLED(j, BLOCKS_ACROSS)
#define PARTIAL(share, i, j) partials[(share) * TILE_QUADS + ((i) * BLOCKS_ACROSS + (j)) * GROUP + get_local_id(0)]

// Whether this work-group is the last of its tile's. If so, `sums` becomes the whole. `arrived` is left at zero.
INLINE bool gather_shares(SUMS(sums), uint share, uint shares, __global sum4 *partials, __global uint *arrived,
                          __local uint *is_last) {
    EACH_BLOCK(i, j) PARTIAL(share, i, j) = (sum4)(sums[i][j][0], sums[i][j][1], sums[i][j][2], sums[i][j][3]);
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        fence_device();
        *is_last = atomic_inc(arrived) == shares - 1;
        if (*is_last) *arrived = 0;
        fence_device();
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    if (!*is_last) return false;
    EACH_SUM(i, j, k) sums[i][j][k] = 0;
    _Pragma("unroll 2") for (share = 0; share < shares; share++) EACH_BLOCK(i, j) {
        const sum4 quad = PARTIAL(share, i, j);
        sums[i][j][0] += quad.x, sums[i][j][1] += quad.y, sums[i][j][2] += quad.z, sums[i][j][3] += quad.w;
    }
    return true;
}
#else
#define SPLIT_K_PARAMETERS
#endif

KERNEL tensor(__global y_t *restrict y, __global const x_t *restrict x, __global const x_t *restrict w,
              __global const y_t *restrict bias, __global const uint4 *restrict parts,
              SPLIT_K_PARAMETERS RESIDUAL_PARAMETER const Sizes p) {
    __local uint4 memory[STAGES_USED * STAGE_BYTES / 16 + STAGES_USED] __attribute__((aligned(1024)));
#define STAGE(slot) stage_at(memory, (slot) * STAGE_BYTES)
#define SIGNAL(slot) stage_at(memory, STAGES_USED * STAGE_BYTES + (slot) * 16)  // tells that the weights have come
#define FETCH(slot, slice) do {                                                                   \
    copy_weights(STAGE(slot) + WEIGHTS_AT(0), parts + (slice) * (WEIGHTS_BYTES / 16), SIGNAL(slot)); \
    fetch_inputs(STAGE(slot), first_slice + (slice), x, origins, p);                               \
} while (0)

    uint tile = get_group_id(0);
    const uint share = SPLIT_K ? split_off(&tile, p.shares) : 0, ordinal = tile;
    const uint first_slice = SPLIT_K ? quotient(share * p.slices, p.shares) : 0;
    const uint slices = SPLIT_K ? quotient((share + 1) * p.slices, p.shares) - first_slice : p.slices;
    uint group = split_off(&tile, p.panels);
    parts += ((size_t)group * p.slices + first_slice) * (WEIGHTS_BYTES / 16);
    const int in_group = split_off(&group, p.group_panels) * TILE_FILTERS, first_filter = group * p.group_filters;
    Point origins[X_ROWS];
    UNROLLED(i, X_ROWS)
        SET_POINT(origins[i], input_origin(tile * TILE_PIXELS + get_local_id(0) / 8 + i * ROWS_AT_ONCE, group, p));
    prepare_signals(SIGNAL(0), STAGES_USED);
    UNROLLED(slice, AHEAD) {
        if (slice < STAGES_USED) FETCH(slice, slice);
        end_copies();
    }

    SUMS(sums) = {{{0}}};
    SUMS(of_slice) = {{{0}}};
    if (share == 0) UNROLLED(quad, BLOCKS_ACROSS / 2) {
        sum_t shift[4];
        vstore4(load_bias(bias, first_filter + OWN_FILTER(quad), p.group_filters - OWN_FILTER(quad), p), 0, shift);
        UNROLLED(i, 2 * BLOCKS_DOWN) UNROLLED(k, 4) OWN_SUM(i, quad, k) = shift[k];
    }
#if STARTS_WITH_RESIDUAL  // then it comes from memory while the first inputs do, and the activation gets a zero
#undef finish_quad
#define finish_quad(sums, pixel, filter, count) activate_quad(sums, -0.0f, bias, filter, count, p)
    if (share == 0) UNROLLED(i, 2 * BLOCKS_DOWN) UNROLLED(quad, BLOCKS_ACROSS / 2) {
        const uint pixel = min(OWN_PIXEL(i), (uint)p.pixels - 1);
        const int filter = first_filter + OWN_FILTER(quad), count = p.group_filters - OWN_FILTER(quad);
        float added[8];
#if Y_RUN == 8
        if (quad % 2) continue;
        const uint4 bits = *(__global const uint4 *)(residual + (p.residual_offset + (count > 0 ? pixel * p.residual_pixel + filter : 0)));
        vstore8(eight_half_values(bits), 0, added);
#else
        vstore4(load_residual(pixel, filter, count), 0, added);
#endif
        UNROLLED(k, Y_RUN == 8 ? 8 : 4) OWN_SUM(i, quad + k / 4, k % 4) += added[k];
    }
#endif
    uint ready = 0, filling = AHEAD, lap = 0;
    _Pragma("unroll 1") for (uint slice = 0; slice < slices; slice++) {
        await_copies(AHEAD - 1);
        publish_copies();
        barrier(CLK_LOCAL_MEM_FENCE);
        await_signal(SIGNAL(ready), lap);
        start_products(SPLITS ? of_slice : sums, STAGE(ready));
        if (STAGES_USED > AHEAD && slice + AHEAD < slices) FETCH(filling, slice + AHEAD);
        end_copies();
        finish_products(SPLITS ? of_slice : sums, STAGE(ready));
        if (SPLITS) EACH_SUM(i, j, k) sums[i][j][k] += of_slice[i][j][k];
        if (++filling == STAGES) filling = 0;
        if (++ready == STAGES) ready = 0, lap ^= 1;
    }
    if (LAG) await_products(sums);
#if SPLIT_K
    __local uint is_last;
    partials += ordinal * p.shares.value * TILE_QUADS;
    if (!gather_shares(sums, share, p.shares.value, partials, arrivals + ordinal, &is_last)) return;
#endif

#if SPLITS || FOLDS
    float total = 0;  // not 0 * sums[i][j][k], which Mesa's rusticl takes to be zero
    EACH_SUM(i, j, k) total += sums[i][j][k];
    if (!isfinite(total)) {
        _Pragma("unroll 1") for (int at = 0; at < BLOCKS_DOWN * BLOCKS_ACROSS; at++) {
            const uint pixel = OWN_PIXEL(at % (2 * BLOCKS_DOWN));
            const int first = OWN_FILTER(at / (2 * BLOCKS_DOWN)), count = p.group_filters - first;
            if (pixel < p.pixels) store_plain_quad(y, x, w, bias, RESIDUAL pixel, group, first_filter + first, count, p);
        }
        return;
    }
#endif
    UNROLLED(i, 2 * BLOCKS_DOWN) if (OWN_PIXEL(i) < p.pixels) UNROLLED(quad, BLOCKS_ACROSS / 2) {
        const int filter = first_filter + OWN_FILTER(quad), count = p.group_filters - OWN_FILTER(quad);
#if Y_RUN == 8
        if (quad % 2 || count <= 0) continue;
        const result4 low = finish_quad(OWN_QUAD(i, quad), OWN_PIXEL(i), filter, 4);
        const result4 high = finish_quad(OWN_QUAD(i, quad | 1), OWN_PIXEL(i), filter + 4, 4);
        __global y_t *to = y + (p.y_offset + OWN_PIXEL(i) * p.y_pixel + filter);
#if QUANTIZED
        *(__global JOIN(y_t, 8) *)to = (JOIN(y_t, 8))(low, high);
#else
        *(__global uint4 *)to = eight_half_bits((float8)(low, high));
#endif
#else
        store_quad(OWN_QUAD(i, quad), y, OWN_PIXEL(i), filter, count, p);
#endif
    }
}
