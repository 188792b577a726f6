// Convolution with few weights to a filter: depthwise, or a first layer, whose filters all read the same COLOURS.
// A work-item keeps the weights of FILTERS filters in registers, and slides down a tall patch of outputs. Each step
// reads STRIDE rows of inputs, adds their products to the LIVE_ROWS rows of outputs whose windows hold them, and
// stores the oldest. Its loads start AHEAD steps before.
//
// A test around each load would cost as much as the products, so the padding is read from inside the image, and then
// masked. The weights are panels of (taps, COLOURS, PANEL_RUNS runs of filters).

#define LIVE_ROWS ((TAPS + STRIDE - 1) / STRIDE)
#define ROWS_ABOVE (LIVE_ROWS * STRIDE - TAPS)  // that the first step would read, but no window holds
#define STEPS (PATCH_ROWS + LIVE_ROWS - 1)
#define COLUMNS_READ ((PATCH_COLUMNS - 1) * STRIDE + TAPS)
#define LINES (STRIDE * COLOURS)  // that a step reads. A line is one colour of a row.
#define TERMS (TAPS * TAPS * COLOURS)
#define run_t JOIN(float, FILTERS)

#if HAS_SM80  // hides where a value came from, or NVIDIA's compiler would work it out again at each use
#define keep(value) asm("" : "+r"(value))
#else
#define keep(value)
#endif

// An input's channels wait in registers as the bits that were loaded.
#if QUANTIZED  // floats hold the sums exactly, and multiply faster. Bytes go to and from them by way of the mantissa.
#define PADDING_BITS ((uchar)p.x_zero_point * 0x01010101u)
#define FIRST_SUM 0x1.8p23f
#define as_sums(quad) (as_uint4(quad) - as_uint(FIRST_SUM))

INLINE float2 byte_values(uint bits, const Sizes p) {
    const uint to_unsigned = (x_t)-1 < 0 ? 128 : 0;
    const float zero = p.x_zero_point + (int)to_unsigned;
    return (float2)(as_float((bits & 0xff) ^ (as_uint(0x1p23f) | to_unsigned)) - (0x1p23f + zero),
                    as_float((bits & 0xff00) ^ (as_uint(0x1p15f) | to_unsigned << 8)) - (0x1p15f + zero));
}
#else
#define PADDING_BITS 0
#define as_sums(quad) (quad)
#endif

INLINE run_t values_of(bits_t bits, const Sizes p) {
#if COLOURS > 1
    return X_IS_HALF ? half_value(bits) : as_float((uint)bits);
#elif QUANTIZED && FILTERS == 4
    return (float4)(byte_values(bits, p), byte_values(bits >> 16, p));
#elif QUANTIZED
    return byte_values(bits, p);
#elif X_IS_HALF
    return JOIN(vloada_half, FILTERS)(0, (const half *)&bits);
#else
    return JOIN(as_, run_t)(bits);
#endif
}

#if FILTERS == 4  // the epilogue takes quads
#define as_quad(run) (run)
#define as_run(quad) (quad)
#else
#define as_quad(run) (float4)(run, 0, 0)
#define as_run(quad) (quad).xy
#endif

#define INPUT_ROW(step, line) \
    (patch.origin.row + max(min(step, STEPS - 1) * STRIDE + (line) / COLOURS - ROWS_ABOVE, 0) * p.row_step)
#define LOAD_STEP(to, step) UNROLLED(line, LINES) {                                                 \
    const uint row = INPUT_ROW(step, line);                                                         \
    const uint at = (row < (uint)p.rows_size ? row * p.x_row : 0) + line % COLOURS * p.x_channel;   \
    UNROLLED(j, COLUMNS_READ) to[line][j] = *(__global const bits_t *)(x + (int)(at + columns[j])); \
}

KERNEL strips(__global y_t *restrict y, __global const x_t *restrict x, __global const run_t *restrict w,
              __global const y_t *restrict bias, RESIDUAL_PARAMETER const Sizes p) {
    uint index = get_global_id(0);
    if (index >= p.items) return;
    const uint run = split_off(&index, p.runs), filter = FILTERS * run;
    const Patch patch = patch_at(index, 0, p);

    const uint image = patch.origin.position - patch.origin.row * p.x_row - patch.origin.column * p.x_column;
    uint columns[COLUMNS_READ], column_masks[COLUMNS_READ];
    UNROLLED(j, COLUMNS_READ) {
        const uint column = patch.origin.column + j * p.column_step;
        column_masks[j] = -(column < (uint)p.columns_size);
        columns[j] = image + (column & column_masks[j]) * p.x_column + (COLOURS > 1 ? 0 : filter);
        keep(column_masks[j]);
        keep(columns[j]);
    }
    bits_t coming[AHEAD][LINES][COLUMNS_READ];
    UNROLLED(a, AHEAD) LOAD_STEP(coming[a], a);

    run_t weights[TERMS], sums[LIVE_ROWS][PATCH_COLUMNS];
    w += run / PANEL_RUNS * (TERMS * PANEL_RUNS) + run % PANEL_RUNS;
    UNROLLED(term, TERMS) weights[term] = w[term * PANEL_RUNS];
    UNROLLED(age, LIVE_ROWS) UNROLLED(j, PATCH_COLUMNS) sums[age][j] = 0;
#if QUANTIZED
    const run_t start = FIRST_SUM;
#else
    const run_t start = as_run(load_bias(bias, filter, FILTERS, p));
#endif
#if QUANTIZED && !REAL_RESULT  // the compiler would load and test them for each pixel
    __global const Terms *terms = (__global const Terms *)bias;
    const Shortcuts shortcuts = load_shortcuts(terms, filter, FILTERS, p);
    const bool is_short = (shortcuts.x.w | shortcuts.y.w | (FILTERS == 4 ? shortcuts.z.w | shortcuts.w.w : 0)) >= 0;
#endif

    _Pragma("unroll 1") for (int first = 0; first < STEPS; first += AHEAD) UNROLLED(a, AHEAD) {
        const int step = first + a;
        run_t inputs[LINES][COLUMNS_READ];
        UNROLLED(line, LINES) {
            uint row_mask = -(INPUT_ROW(step, line) < (uint)p.rows_size);
            keep(row_mask);
            UNROLLED(j, COLUMNS_READ) {
                const uint mask = row_mask & column_masks[j];
                inputs[line][j] = values_of((coming[a][line][j] & (bits_t)mask) | (bits_t)(PADDING_BITS & ~mask), p);
            }
        }
        LOAD_STEP(coming[a], step + AHEAD);

        // From the oldest row to the newest, so that each can move up as it is added to.
        UNROLLED(i, LIVE_ROWS) {
            const int age = LIVE_ROWS - 1 - i;
            if ((uint)(step - age) >= PATCH_ROWS) continue;
            UNROLLED(j, PATCH_COLUMNS) sums[age][j] = age ? sums[max(age - 1, 0)][j] : start;
            UNROLLED(line, LINES) UNROLLED(across, TAPS) {
                const int down = age * STRIDE + line / COLOURS - ROWS_ABOVE;
                if (down >= 0) UNROLLED(j, PATCH_COLUMNS)
                    sums[age][j] += inputs[line][j * STRIDE + across] * weights[(down * TAPS + across) * COLOURS + line % COLOURS];
            }
            if (age < LIVE_ROWS - 1) continue;
            result4 results[PATCH_COLUMNS];
#define SUMS_AT(j) as_sums(as_quad(sums[age][j]))
#if QUANTIZED && !REAL_RESULT
            if (is_short) UNROLLED(j, PATCH_COLUMNS) results[j] = shortcut_quad(SUMS_AT(j), shortcuts, p);
            else UNROLLED(j, PATCH_COLUMNS) results[j] = rescale_exactly(SUMS_AT(j), terms, filter, FILTERS, p);
#else
            UNROLLED(j, PATCH_COLUMNS) {
                const uint pixel = min(output_pixel(patch, step - age, j, p), (uint)p.pixels - 1);  // for a residual
                results[j] = finish_quad(SUMS_AT(j), pixel, filter, FILTERS);
            }
#endif
            UNROLLED(j, PATCH_COLUMNS) if (has_output(patch, step - age, j, p))
                store_results(results[j], y, output_pixel(patch, step - age, j, p), filter, FILTERS, p);
        }
    }
}
