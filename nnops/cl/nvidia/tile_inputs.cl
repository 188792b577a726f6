// Which tile a work-group has, and how FETCHERS work-items bring a slice of its inputs into a stage.
// A group's channels are whole chunks, unless X_GATHERS. If QUANTIZED, an element is a word of four bytes.

#define ROWS_AT_ONCE (FETCHERS / 8)
#define X_ROWS (TILE_PIXELS / ROWS_AT_ONCE)
REQUIRE(TILE_PIXELS % ROWS_AT_ONCE == 0);

#if QUANTIZED
#define X_PADDING p.x_padding
#else
#define X_PADDING 0
#endif

// One tile of the result or, with SPLIT_K, one share of its slices. `in_group` is its first filter in its group.
typedef struct { uint tile, share, first_slice, slices, panel, first_pixel, group, in_group; } Task;

INLINE void locate_task(Task *task, uint index, const Sizes p) {
    task->share = SPLIT_K ? split_off(&index, p.shares) : 0;
    task->tile = index;
    task->first_slice = SPLIT_K ? quotient(task->share * p.slices, p.shares) : 0;
    task->slices = SPLIT_K ? quotient((task->share + 1) * p.slices, p.shares) - task->first_slice : p.slices;
    task->group = task->panel = split_off(&index, p.panels);
    task->first_pixel = index * TILE_PIXELS;
    task->in_group = split_off(&task->group, p.group_panels) * TILE_FILTERS;
}

#define TASK_WEIGHTS(task, slice) (parts + ((size_t)(task).panel * p.slices + (task).first_slice + (slice)) * (WEIGHTS_BYTES / 16))

// Each work-item fetches the same chunk of X_ROWS rows.
INLINE void locate_inputs(Point *origins, const Task *task, const Sizes p) {
    UNROLLED(i, X_ROWS) {
        const uint pixel = task->first_pixel + get_local_id(0) / 8 + i * ROWS_AT_ONCE;
        if (IS_MATRIX) origins[i].position = p.x_offset + min(pixel, (uint)p.pixels - 1) * p.x_pixel;
        else SET_POINT(origins[i], input_origin(pixel, task->group, p));
        keep(origins[i].position);
    }
}

INLINE void fetch_inputs(Stage stage, uint slice, __global const x_t *x, const Point *origins, const Sizes p) {
    const uint item = get_local_id(0), term = (slice * 8 + item % 8) * CHUNK;
    stage += CHUNK_AT(item / 8, item % 8);
#if IS_MATRIX
    UNROLLED(i, X_ROWS) copy_chunk(stage + i * FETCHERS * 16, x + (origins[i].position + term), term < p.depth);
#elif X_GATHERS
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
    UNROLLED(i, X_ROWS) store_chunk(stage + i * FETCHERS * 16, chunks[i]);
#else
    Point offset = term_offset(term, p);
    if (term >= p.depth) offset.row = 1u << 31;  // which is inside no image
    keep(offset.position);
    UNROLLED(i, X_ROWS) {
        const bool inside = is_inside(origins[i], offset, p);
        const uint padding[4] = {X_PADDING, X_PADDING, X_PADDING, X_PADDING};
        __global const x_t *chunk = x + (origins[i].position + offset.position);
        if (X_PADDING && !inside) store_chunk(stage + i * FETCHERS * 16, padding);
        else if (X_IS_REUSED) copy_reused_chunk(stage + i * FETCHERS * 16, chunk, inside);
        else copy_chunk(stage + i * FETCHERS * 16, chunk, inside);
    }
#endif
}
