// Implicit GEMM by mma.sync, a task to a work-group. Slices of the depth stream into a ring of stages, AHEAD of the one
// being multiplied. `parts` has the weights and the bias from tensor_weights.cl.

#define AHEAD (STAGES - 1)

KERNEL tensor(__global y_t *restrict y, __global const x_t *restrict x, __global const x_t *restrict w,
              __global const uint4 *restrict parts, SPLIT_K_PARAMETERS PROLOGUE_PARAMETERS RESIDUAL_PARAMETER const Sizes p) {
    __global const y_t *bias = (__global const y_t *)(parts + p.bias_start);
    __local uint4 memory[STAGES_USED * STAGE_BYTES / 16] __attribute__((aligned(1024)));
#define STAGE(slot) stage_at(memory, (slot) * STAGE_BYTES)
#define FETCH(slot, slice) do {                                           \
    copy_weights(STAGE(slot) + WEIGHTS_AT(0), TASK_WEIGHTS(task, slice)); \
    fetch_inputs(STAGE(slot), task.first_slice + (slice), x, origins, p); \
} while (0)

    Task task;
    Point origins[X_ROWS];
    locate_task(&task, get_group_id(0), p);
    locate_inputs(origins, &task, p);
    UNROLLED(slice, AHEAD) {
        if (slice < STAGES_USED) FETCH(slice, slice);
        end_copies();
    }

    START_PROLOGUE(&task);
    SUMS(sums);
    start_sums(sums, &task, bias, RESIDUAL p);
    uint slice = 0, ready = 0, filling = AHEAD;
    _Pragma("unroll 1") do {
        await_copies(AHEAD - 1);
        APPLY_PROLOGUE(STAGE(ready), task.first_slice + slice);  // to the chunks that this work-item has fetched
        barrier(CLK_LOCAL_MEM_FENCE);
        if (STAGES_USED > AHEAD && slice + AHEAD < task.slices) FETCH(filling, slice + AHEAD);
        end_copies();
        PREPARE_PROLOGUE(task.first_slice + slice + 1);
        SUMS(of_slice) = {{{0}}};
        add_products(SPLITS ? of_slice : sums, STAGE(ready));
        if (SPLITS) EACH_SUM(i, j, k) sums[i][j][k] += of_slice[i][j][k];
        if (++filling == STAGES) filling = 0;
        if (++ready == STAGES) ready = 0;
    } while (++slice < task.slices);
#if SPLIT_K
    __local uint is_last;
    if (!gather_shares(sums, &task, partials, arrivals, &is_last, p)) return;
#endif
    store_sums(sums, &task, false, y, x, w, bias, PROLOGUE_ARGUMENTS RESIDUAL p);
}
