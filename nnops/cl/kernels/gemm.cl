// Implicit GEMM. A group computes TILE_PIXELS x TILE_FILTERS outputs, taking TILE_DEPTH terms of each dot product
// at a time. While it multiplies one slice from local memory, the next is on its way from global memory.
// The weights of each group of filters are a matrix of (depth, w_row).

#define ITEMS_ACROSS (TILE_FILTERS / ITEM_FILTERS)
#define ITEMS_DOWN (TILE_PIXELS / ITEM_PIXELS)
#define W_QUADS (TILE_DEPTH * TILE_FILTERS / 4)
#define W_LOADS ((W_QUADS + GROUP - 1) / GROUP)

// How a slice of inputs is shared out: each work-item fetches X_TERMS terms for each of X_PIXELS pixels.
#if X_QUADS  // neighbours fetch neighbouring quads of channels
#define X_TERMS 4
#define X_PIXELS (TILE_PIXELS * TILE_DEPTH / 4 / GROUP)
#define X_PIXEL(i) ((item + (i) * GROUP) / (TILE_DEPTH / 4))
#define X_FIRST_TERM (item % (TILE_DEPTH / 4) * 4)
#else  // neighbours fetch neighbouring pixels
#define X_PIXELS ((TILE_PIXELS + GROUP - 1) / GROUP)
#define X_TERMS (TILE_PIXELS * TILE_DEPTH / GROUP / X_PIXELS)
#define X_PIXEL(i) ((item + (i) * GROUP) % TILE_PIXELS)
#define X_FIRST_TERM (item / TILE_PIXELS * X_TERMS)
#endif

// From a window's first element to the one that a term of the dot product reads.
INLINE Point term_offset(uint term, const Sizes p) {
    const uint channel = split_off(&term, p.group_channels);
    Point offset = tap_offset(term, p);
    offset.position += channel * p.x_channel;
    return offset;
}

KERNEL gemm(__global y_t *restrict y, __global const x_t *restrict x, __global const sum4 *restrict w,
            __global const y_t *restrict bias, const Sizes p) {
    // The spare quad in each row of inputs spreads the transposing writes over the banks.
    __local sum4 inputs[2][TILE_DEPTH][TILE_PIXELS / 4 + 1], weights[2][TILE_DEPTH][TILE_FILTERS / 4];
    const uint item = get_local_id(0), across = item % ITEMS_ACROSS, down = item / ITEMS_ACROSS;
    uint tile = get_group_id(0), group = split_off(&tile, p.panels);
    const int in_group = split_off(&group, p.group_panels) * TILE_FILTERS;
    x += p.x_offset + (int)(group * p.group_channels.value * p.x_channel);
    w += ((size_t)group * p.depth * p.w_row + in_group) / 4;

    Point origins[X_PIXELS];
    UNROLLED(i, X_PIXELS) origins[i] = window_origin(tile * TILE_PIXELS + X_PIXEL(i), p);
    sum4 sums[ITEM_PIXELS][ITEM_FILTERS / 4];
    UNROLLED(i, ITEM_PIXELS) UNROLLED(j, ITEM_FILTERS / 4) sums[i][j] = 0;

    const uint slices = ((uint)p.depth + TILE_DEPTH - 1) / TILE_DEPTH;
    for (uint slice = 0; slice <= slices; slice++) {
        sum_t next_inputs[X_PIXELS][X_TERMS];
        sum4 next_weights[W_LOADS];
        UNROLLED(k, X_QUADS ? 1 : X_TERMS) {
            const uint term = slice * TILE_DEPTH + X_FIRST_TERM + k;
            const Point offset = term_offset(term, p);
            UNROLLED(i, X_PIXELS) {
                const bool inside = term < p.depth && is_inside(origins[i], offset, p);
#if X_QUADS
                const sum4 quad = inside ? load_x_quad(origins[i].position + offset.position) : (sum4)0;
                next_inputs[i][0] = quad.x, next_inputs[i][1] = quad.y;
                next_inputs[i][2] = quad.z, next_inputs[i][3] = quad.w;
#else
                next_inputs[i][k] = inside ? load_x(origins[i].position + offset.position) : 0;
#endif
            }
        }
        UNROLLED(i, W_LOADS) {
            const uint index = item + i * GROUP, quad = index % (TILE_FILTERS / 4);
            const uint term = slice * TILE_DEPTH + index / (TILE_FILTERS / 4);
            const bool inside = index < W_QUADS && term < p.depth && in_group + 4 * quad < p.w_row;
            next_weights[i] = inside ? w[term * (p.w_row / 4) + quad] : (sum4)0;
        }

        const uint filling = slice % 2, ready = 1 - filling;
        if (slice > 0) UNROLLED(k, TILE_DEPTH) {
            sum4 row[ITEM_FILTERS / 4];
            UNROLLED(j, ITEM_FILTERS / 4) row[j] = weights[ready][k][across + j * ITEMS_ACROSS];
            UNROLLED(i, ITEM_PIXELS / 4) {
                const sum4 column = inputs[ready][k][down + i * ITEMS_DOWN];
                UNROLLED(j, ITEM_FILTERS / 4) {
                    sums[4 * i + 0][j] += column.x * row[j];
                    sums[4 * i + 1][j] += column.y * row[j];
                    sums[4 * i + 2][j] += column.z * row[j];
                    sums[4 * i + 3][j] += column.w * row[j];
                }
            }
        }

        UNROLLED(i, X_PIXELS) UNROLLED(k, X_TERMS)
            ((__local sum_t *)inputs[filling][X_FIRST_TERM + k])[X_PIXEL(i)] = next_inputs[i][k];
        UNROLLED(i, W_LOADS)
            if (item + i * GROUP < W_QUADS) ((__local sum4 *)weights[filling])[item + i * GROUP] = next_weights[i];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLLED(j, ITEM_FILTERS / 4) {
        const int first = in_group + 4 * (across + j * ITEMS_ACROSS), count = p.group_filters - first;
        const int filter = group * p.group_filters + first;
        const sum4 shift = load_bias(bias, filter, count, p);
        UNROLLED(i, ITEM_PIXELS) {
            const uint pixel = tile * TILE_PIXELS + 4 * (down + i / 4 * ITEMS_DOWN) + i % 4;
            if (pixel < p.pixels) store_quad(sums[i][j] + shift, y, pixel, filter, count, p);
        }
    }
}
