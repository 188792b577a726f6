// Implicit GEMM. A group computes TILE_PIXELS x TILE_FILTERS outputs, taking TILE_DEPTH terms of each dot product
// at a time. While it multiplies one slice from local memory, the next is on its way from global memory.
// A small output uses split-K: the group is cut into SPLIT_K parts of PART_ITEMS work-items, which take the slices in
// turn, and whose sums are added in a fixed order at the end.
// The weights of each group of filters are a matrix of (depth, w_row).

#define PART_ITEMS (GROUP / SPLIT_K)
#define ITEMS_ACROSS (TILE_FILTERS / ITEM_FILTERS)
#define ITEMS_DOWN (TILE_PIXELS / ITEM_PIXELS)
#define ROW_QUADS (TILE_FILTERS / 4)
#define W_QUADS (TILE_DEPTH * ROW_QUADS)
#define W_LOADS ((W_QUADS + PART_ITEMS - 1) / PART_ITEMS)

// How a slice of inputs is shared out: each work-item fetches X_TERMS terms for each of X_PIXELS pixels.
#if X_QUADS  // neighbours fetch neighbouring quads of channels
#define X_TERMS 4
#define X_PIXELS (TILE_PIXELS * TILE_DEPTH / 4 / PART_ITEMS)
#define X_PIXEL(i) ((item + (i) * PART_ITEMS) / (TILE_DEPTH / 4))
#define X_FIRST_TERM (item % (TILE_DEPTH / 4) * 4)
#else  // neighbours fetch neighbouring pixels
#define X_PIXELS ((TILE_PIXELS + PART_ITEMS - 1) / PART_ITEMS)
#define X_TERMS (TILE_PIXELS * TILE_DEPTH / PART_ITEMS / X_PIXELS)
#define X_PIXEL(i) ((item + (i) * PART_ITEMS) % TILE_PIXELS)
#define X_FIRST_TERM (item / TILE_PIXELS * X_TERMS)
#endif

#if IN_HALVES  // a slice is kept, multiplied and summed in half arithmetic, and then added to the float sums
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define term_t half
#define to_term4 convert_half4
#else
#define term_t sum_t
#define to_term4
#define slice_sums sums
#endif
#define term4 JOIN(term_t, 4)
#define EACH_SUM(i, j) UNROLLED(i, ITEM_PIXELS) UNROLLED(j, ITEM_FILTERS / 4)

// Inputs are stored transposed. The spare quad in each row keeps those writes from all hitting one memory bank.
typedef struct { term4 inputs[TILE_DEPTH][TILE_PIXELS / 4 + 1], weights[TILE_DEPTH][ROW_QUADS]; } Slice;
REQUIRE(SPLIT_K == 1 || TILE_PIXELS * ROW_QUADS * sizeof(sum4) <= 2 * sizeof(Slice));  // a part's sums reuse its slices

KERNEL gemm(__global y_t *restrict y, __global const x_t *restrict x, __global const sum4 *restrict w,
            __global const y_t *restrict bias, RESIDUAL_PARAMETER const Sizes p) {
    __local Slice slices[SPLIT_K][2];
    const uint item = get_local_id(0) % PART_ITEMS, part = SPLIT_K > 1 ? get_local_id(0) / PART_ITEMS : 0;
    // Neighbours form squares. Local memory serves a quad to two of them in the time that it takes for one.
    const uint across = item / 2 % ITEMS_ACROSS, down = item / 2 / ITEMS_ACROSS * 2 + item % 2;
    REQUIRE(ITEMS_DOWN % 2 == 0 || PART_ITEMS == 1);
    uint tile = get_group_id(0), group = split_off(&tile, p.panels);
    const int in_group = split_off(&group, p.group_panels) * TILE_FILTERS;
    const uint w_start = (group * p.depth * p.w_row + in_group) / 4;

    Point origins[X_PIXELS];
    UNROLLED(i, X_PIXELS) SET_POINT(origins[i], input_origin(tile * TILE_PIXELS + X_PIXEL(i), group, p));
    sum4 sums[ITEM_PIXELS][ITEM_FILTERS / 4];
    EACH_SUM(i, j) sums[i][j] = 0;
    START_BLOCKS(sum4, sums);

    const uint turns = ((uint)p.depth + SPLIT_K * TILE_DEPTH - 1) / (SPLIT_K * TILE_DEPTH);
    for (uint turn = 0; turn <= turns; turn++) {
        const uint first_term = (turn * SPLIT_K + part) * TILE_DEPTH;
        sum_t next_inputs[X_PIXELS][X_TERMS];
        sum4 next_weights[W_LOADS];
        UNROLLED(k, X_QUADS ? 1 : X_TERMS) {
            const uint term = first_term + X_FIRST_TERM + k;
            const Point offset = term_offset(term, p);
            UNROLLED(i, X_PIXELS) {
                const bool inside = (term < p.depth) & is_inside(origins[i], offset, p);
#if X_QUADS
                const sum4 quad = load_x_quad(inside, origins[i].position + offset.position);
                next_inputs[i][0] = quad.x, next_inputs[i][1] = quad.y;
                next_inputs[i][2] = quad.z, next_inputs[i][3] = quad.w;
#else
                next_inputs[i][k] = load_x(inside, origins[i].position + offset.position);
#endif
            }
        }
        UNROLLED(i, W_LOADS) {
            const uint index = item + i * PART_ITEMS, quad = index % ROW_QUADS, term = first_term + index / ROW_QUADS;
            const bool inside = (index < W_QUADS) & (term < p.depth) & (in_group + 4 * quad < p.w_row);
            next_weights[i] = inside ? w[w_start + term * (p.w_row / 4) + quad] : (sum4)0;
        }

        __local Slice *filling = &slices[part][turn % 2], *ready = &slices[part][1 - turn % 2];
#if IN_HALVES
        half4 slice_sums[ITEM_PIXELS][ITEM_FILTERS / 4];
        EACH_SUM(i, j) slice_sums[i][j] = 0;
#endif
        if (turn > 0) UNROLLED(k, TILE_DEPTH) {
            term4 row[ITEM_FILTERS / 4];
            UNROLLED(j, ITEM_FILTERS / 4) row[j] = ready->weights[k][across + j * ITEMS_ACROSS];
            UNROLLED(i, ITEM_PIXELS / 4) {
                const term4 column = ready->inputs[k][down + i * ITEMS_DOWN];
                UNROLLED(j, ITEM_FILTERS / 4) {
                    add_product(slice_sums[4 * i + 0][j], column.x, row[j]);
                    add_product(slice_sums[4 * i + 1][j], column.y, row[j]);
                    add_product(slice_sums[4 * i + 2][j], column.z, row[j]);
                    add_product(slice_sums[4 * i + 3][j], column.w, row[j]);
                }
            }
        }
#if IN_HALVES
        EACH_SUM(i, j) sums[i][j] += convert_float4(slice_sums[i][j]);
#endif

        UNROLLED(i, X_PIXELS) UNROLLED(k, X_TERMS)
            ((__local term_t *)filling->inputs[X_FIRST_TERM + k])[X_PIXEL(i)] = next_inputs[i][k];
        UNROLLED(i, W_LOADS) if (item + i * PART_ITEMS < W_QUADS)
            ((__local term4 *)filling->weights)[item + i * PART_ITEMS] = to_term4(next_weights[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
        COUNT_TERMS(sum4, sums, TILE_DEPTH);
    }
    ADD_BLOCKS(sum4, sums);

#define OWN_PIXEL(i) (4 * (down + (i) / 4 * ITEMS_DOWN) + (i) % 4)
#if SPLIT_K == 1
    UNROLLED(j, ITEM_FILTERS / 4) {
        const int first = in_group + 4 * (across + j * ITEMS_ACROSS), count = p.group_filters - first;
        const int filter = group * p.group_filters + first;
        const sum4 shift = load_bias(bias, filter, count, p);
        UNROLLED(i, ITEM_PIXELS) {
            const uint pixel = tile * TILE_PIXELS + OWN_PIXEL(i);
            if (pixel < p.pixels) store_quad(sums[i][j] + shift, y, pixel, filter, count, p);
        }
    }
#else
    EACH_SUM(i, j)
        ((__local sum4 *)slices[part])[OWN_PIXEL(i) * ROW_QUADS + across + j * ITEMS_ACROSS] = sums[i][j];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint quad = get_local_id(0); quad < TILE_PIXELS * ROW_QUADS; quad += GROUP) {
        const int first = in_group + 4 * (quad % ROW_QUADS), count = p.group_filters - first;
        const uint pixel = tile * TILE_PIXELS + quad / ROW_QUADS, filter = group * p.group_filters + first;
        sum4 total = 0;
        UNROLLED(t, SPLIT_K) total += ((__local sum4 *)slices[t])[quad];
        if (pixel < p.pixels) store_quad(total + load_bias(bias, filter, count, p), y, pixel, filter, count, p);
    }
#endif
}
