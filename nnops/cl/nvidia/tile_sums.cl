// How the TEAM work-items that hold a tile's sums start them, and store them.
//
// With SPLIT_K, `p.shares` teams share out a tile's slices. Each leaves its sums in `partials` and counts itself in
// `arrivals`. The last to arrive adds them all up in one fixed order, so the result doesn't depend on which that is.

REQUIRE(BLOCKS_ACROSS % 4 == 0);

// A lane's outputs, as 2 * BLOCKS_DOWN pixels by BLOCKS_ACROSS / 2 quads of filters.
#define OWN_PIXEL(i) (task->first_pixel + BLOCK_ROW((i) / 2) + (i) % 2 * 8 + LANE / 4)
#define OWN_FILTER(quad) \
    (int)(task->in_group + FIRST_COLUMN + ((quad) * 4 / FILTER_RUN * 4 + LANE % 4) * FILTER_RUN + (quad) * 4 % FILTER_RUN)
#define OWN_SUM(i, quad, k) sums[(i) / 2][2 * (quad) + (k) / 2][(i) % 2 * 2 + (k) % 2]
#define OWN_QUAD(i, quad) (sum4)(OWN_SUM(i, quad, 0), OWN_SUM(i, quad, 1), OWN_SUM(i, quad, 2), OWN_SUM(i, quad, 3))
#define FILTER(quad) (int)(task->group * p.group_filters + OWN_FILTER(quad))
#define COUNT(quad) (p.group_filters - OWN_FILTER(quad))  // of the quad's filters, so many exist

INLINE void start_sums(SUMS(sums), const Task *task, __global const y_t *bias, RESIDUAL_PARAMETER const Sizes p) {
    EACH_SUM(i, j, k) sums[i][j][k] = 0;
    if (task->share) return;
    UNROLLED(quad, BLOCKS_ACROSS / 2) {
        sum_t shift[4];
        vstore4(load_bias(bias, FILTER(quad), COUNT(quad), p), 0, shift);
        UNROLLED(i, 2 * BLOCKS_DOWN) UNROLLED(k, 4) OWN_SUM(i, quad, k) = shift[k];
    }
#if STARTS_WITH_RESIDUAL  // it loads while the first inputs do, and the activation then adds -0 in its place
#undef finish_quad
#define finish_quad(sums, pixel, filter, count) activate_quad(sums, -0.0f, bias, filter, count, p)
    UNROLLED(quad, BLOCKS_ACROSS / 2) UNROLLED(i, 2 * BLOCKS_DOWN) {
        const uint pixel = min(OWN_PIXEL(i), (uint)p.pixels - 1);
        float added[8];
#if Y_RUN == 8
        if (quad % 2) continue;
        const uint at = p.residual_offset + (COUNT(quad) > 0 ? pixel * p.residual_pixel + FILTER(quad) : 0);
        vstore8(eight_half_values(*(__global const uint4 *)(residual + at)), 0, added);
#else
        vstore4(load_residual(pixel, FILTER(quad), COUNT(quad)), 0, added);
#endif
        UNROLLED(k, Y_RUN == 8 ? 8 : 4) OWN_SUM(i, quad + k / 4, k % 4) += added[k];
    }
#endif
}

#if SPLIT_K
#define SPLIT_K_PARAMETERS __global sum4 *partials, __global uint *arrivals,
#define TILE_QUADS (TILE_PIXELS * TILE_FILTERS / 4)
#define EACH_BLOCK(i, j) UNROLLED(i, BLOCKS_DOWN) UNROLLED(j, BLOCKS_ACROSS)
#define PARTIAL(share, i, j) partials[(share) * TILE_QUADS + ((i) * BLOCKS_ACROSS + (j)) * TEAM + TEAM_ITEM]

// Whether this team is the last of its tile's. If so, `sums` becomes the whole. `arrivals` is left at zero.
INLINE bool gather_shares(SUMS(sums), const Task *task, SPLIT_K_PARAMETERS __local uint *is_last, const Sizes p) {
    const uint shares = p.shares.value;
    partials += task->tile * shares * TILE_QUADS;
    EACH_BLOCK(i, j) PARTIAL(task->share, i, j) = (sum4)(sums[i][j][0], sums[i][j][1], sums[i][j][2], sums[i][j][3]);
    team_barrier();
    if (TEAM_ITEM == 0) {
        fence_device();
        *is_last = atomic_inc(arrivals + task->tile) == shares - 1;
        if (*is_last) arrivals[task->tile] = 0;
        fence_device();
    }
    team_barrier();
    if (!*is_last) return false;
    EACH_SUM(i, j, k) sums[i][j][k] = 0;
    _Pragma("unroll 2") for (uint share = 0; share < shares; share++) EACH_BLOCK(i, j) {
        const sum4 quad = PARTIAL(share, i, j);
        sums[i][j][0] += quad.x, sums[i][j][1] += quad.y, sums[i][j][2] += quad.z, sums[i][j][3] += quad.w;
    }
    return true;
}
#else
#define SPLIT_K_PARAMETERS
#endif

#if Y_IS_HALF
#define put_quad(words, quad, values) vstore2(four_half_bits(values), quad, words)
#elif Y_BYTES == 1
#define put_quad(words, quad, values) words[quad] = as_uint(values)
#elif Y_BYTES == 2
#define put_quad(words, quad, values) vstore2(as_uint2(values), quad, words)
#else
#define put_quad(words, quad, values) vstore4(as_uint4(values), quad, words)
#endif

#if QUANTIZED && !REAL_RESULT  // `usual_quad` serves tiles whose filters all have a shortcut
#define usual_quad(sums, pixel, filter, count) shortcut_quad(sums, load_shortcuts((__global const Terms *)bias, filter, count, p), p)
#define all_tiles_are_usual(bias) have_shortcuts((__global const Terms *)(bias), 0, p.filters, p)
#else
#define all_tiles_are_usual(bias) true
#define usual_quad finish_quad
#endif

#define RUN_QUADS (Y_RUN * Y_BYTES >= 8 ? Y_RUN / 4 : 1)
#define EACH_QUAD_ROLLED(i, quad) \
    _Pragma("unroll 1") for (int quad = 0; quad < BLOCKS_ACROSS / 2; quad++) \
        _Pragma("unroll 1") for (int i = 0; i < 2 * BLOCKS_DOWN; i++) if (OWN_PIXEL(i) < p.pixels)

// `is_known_usual` spares a quantized tile the two loads that ask whether all of its filters have a shortcut.
INLINE void store_sums(SUMS(sums), const Task *task, bool is_known_usual, __global y_t *y, __global const x_t *x,
                       __global const x_t *w, __global const y_t *bias, PROLOGUE_PARAMETERS RESIDUAL_PARAMETER const Sizes p) {
#if REPAIRS
    float total = 0;  // not 0 * sums[i][j][k], which Mesa's rusticl takes to be zero
    EACH_SUM(i, j, k) total += sums[i][j][k];
    if (!isfinite(total)) {
        Sizes plain = p;  // with the groups as they were before any merging
        plain.group_channels = p.own_channels, plain.depth = p.taps * p.own_channels.value;
        EACH_QUAD_ROLLED(i, quad) {
            const uint group = quotient(FILTER(quad), p.own_filters);
            store_plain_quad(y, x, w, bias, PROLOGUE_ARGUMENTS RESIDUAL OWN_PIXEL(i), group, FILTER(quad), COUNT(quad), plain);
        }
        return;
    }
#endif
#if QUANTIZED && !REAL_RESULT
    const uint first = task->group * p.group_filters + task->in_group;
    if (!is_known_usual && !have_shortcuts((__global const Terms *)bias, first, min(first + TILE_FILTERS, (uint)p.filters), p)) {
        sum4 quads[BLOCKS_ACROSS / 2][2 * BLOCKS_DOWN];  // in memory, where a loop can index them
        UNROLLED(quad, BLOCKS_ACROSS / 2) UNROLLED(i, 2 * BLOCKS_DOWN) quads[quad][i] = OWN_QUAD(i, quad);
        EACH_QUAD_ROLLED(i, quad) store_quad(quads[quad][i], y, OWN_PIXEL(i), FILTER(quad), COUNT(quad), p);
        return;
    }
#endif
    // Outputs past the end are worked out too, and only their stores are skipped. With few warps to a compute unit, a
    // branch would keep the next outputs from filling the waits of these.
#define PIXEL(i) min(OWN_PIXEL(i), (uint)p.pixels - 1)
#define STORED(i) (OWN_PIXEL(i) < p.pixels ? COUNT(quad) : 0)
    UNROLLED(run, BLOCKS_ACROSS / 2 / RUN_QUADS) {
        const int quad = run * RUN_QUADS;
#if Y_RUN * Y_BYTES >= 8
        const int filter = COUNT(quad) > 0 ? FILTER(quad) : 0;
        uint words[2 * BLOCKS_DOWN][4];
        UNROLLED(k, RUN_QUADS) UNROLLED(i, 2 * BLOCKS_DOWN)
            put_quad(words[i], k, usual_quad(OWN_QUAD(i, quad + k), PIXEL(i), filter + 4 * k, 4));
        UNROLLED(i, 2 * BLOCKS_DOWN)
            store_if(STORED(i) > 0, y + (p.y_offset + PIXEL(i) * p.y_pixel + filter), words[i], RUN_QUADS * Y_BYTES);
#else
        UNROLLED(i, 2 * BLOCKS_DOWN)
            store_results(usual_quad(OWN_QUAD(i, quad), PIXEL(i), FILTER(quad), COUNT(quad)), y, PIXEL(i), FILTER(quad), STORED(i), p);
#endif
    }
}
