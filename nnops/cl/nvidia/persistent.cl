// Implicit GEMM on Hopper, with one work-group on each compute unit that takes every `p.units`-th task.
//
// Its first four warps only fetch. They run ahead through a ring of stages, from one task into the next. The other warps
// make TEAMS, which take the tasks in turn, so that one multiplies while the others store their results.
// Each stage has two signals: FULL when its slice has come, and EMPTY when each warp of the team is done with it.

#define STAGE(slot) stage_at(memory, (slot) * STAGE_BYTES)
#define FULL(slot) stage_at(memory, STAGES * STAGE_BYTES + (slot) * 16)
#define EMPTY(slot) (FULL(slot) + 8)
#define ADVANCE(slot, lap) if (++slot == STAGES) slot = 0, lap ^= 1
REQUIRE(TEAMS == 1 || !SPLIT_K && !SPLITS);

#define prepare_signal(signal, arrivals) asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(signal), "r"(arrivals) : "memory")
#define arrive(signal) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(signal) : "memory")
#define await_signal(signal, lap)                                                                                       \
    asm volatile("{ .reg .pred come; again: mbarrier.try_wait.parity.shared.b64 come, [%0], %1; @!come bra again; }" \
                 :: "r"(signal), "r"(lap) : "memory")
// A signal tells only two laps apart, so a team must not wait for its slices before the team ahead has had its own.
#define await_turn(team) asm volatile("bar.sync %0, %1;" :: "r"(2 + (team)), "n"(2 * TEAM) : "memory")
#define give_turn(team) asm volatile("bar.arrive %0, %1;" :: "r"(2 + (team)), "n"(2 * TEAM) : "memory")
#if TEAM_REGISTERS  // the fetching warps give up registers, which the teams need for their sums
#define set_registers(way, count) asm volatile(HOPPER("setmaxnreg." way ".sync.aligned.u32 %0;") :: "n"(count))
#else
#define set_registers(way, count)
#endif

// By the copy engine, which takes less of local memory's time than copies of chunks do. It is one of the signal's arrivals.
INLINE void copy_weights(Stage to, __global const uint4 *from, Stage signal) {
    if (get_local_id(0)) return;
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(signal), "r"(WEIGHTS_BYTES) : "memory");
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :: "r"(to), "l"(from), "r"(WEIGHTS_BYTES), "r"(signal) : "memory");
}

#if IS_MATRIX  // then one work-item has the copy engine fetch the inputs
#define MAP_PARAMETER __global const uint *map,
#define MAP map,
#define SIGNALLERS 1

INLINE void copy_rows(Stage to, __global const uint *map, __global const x_t *x, uint pixel, uint slice, Stage signal, const Sizes p) {
    const ulong address = (ulong)(x + p.x_offset);
    asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" :: "r"(signal), "r"(TILE_PIXELS * ROW_BYTES) : "memory");
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3,%4,%5,%6}], [%2];"
                 :: "r"(to), "l"(map), "r"(signal), "r"(slice * ROW_BYTES), "r"(pixel),
                    "r"((uint)(address % (1UL << LOW_BITS) / 16)), "r"((uint)(address >> LOW_BITS)) : "memory");
}
#else
#define MAP_PARAMETER
#define MAP
#define SIGNALLERS (1 + FETCHERS)

INLINE void arrive_after_copies(Stage signal) {
#if QUANTIZED  // padding is stored, not copied, and only a plain arrival publishes stores
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" :: "r"(signal) : "memory");
    arrive(signal);
#else
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(signal) : "memory");
#endif
}
#endif

INLINE void fetch_tasks(__local uint4 *memory, __global const x_t *x, __global const uint4 *parts, MAP_PARAMETER const Sizes p) {
#if IS_MATRIX
    if (get_local_id(0)) return;
    asm volatile(HOPPER("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;") :: "l"(map) : "memory");
#endif
    uint slot = 0, lap = 1;  // a new signal counts as having ended the lap before its first
    _Pragma("unroll 1") for (uint index = get_group_id(0); index < p.tasks; index += p.units) {
        Task task;
        Point origins[X_ROWS];
        locate_task(&task, index, p);
        if (!IS_MATRIX) locate_inputs(origins, &task, p);
        _Pragma("unroll 1") for (uint slice = 0; slice < task.slices; slice++) {
            await_signal(EMPTY(slot), lap);
#if IS_MATRIX
            copy_rows(STAGE(slot), map, x, task.first_pixel, task.first_slice + slice, FULL(slot), p);
            copy_weights(STAGE(slot) + WEIGHTS_AT(0), TASK_WEIGHTS(task, slice), FULL(slot));
#else
            copy_weights(STAGE(slot) + WEIGHTS_AT(0), TASK_WEIGHTS(task, slice), FULL(slot));
            fetch_inputs(STAGE(slot), task.first_slice + slice, x, origins, p);
            arrive_after_copies(FULL(slot));
#endif
            ADVANCE(slot, lap);
        }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// `position` counts the slices that have passed through the ring before these. A slice's products run on while the next
// one's are started, unless they are split. `next_team` is negative if it has no task.
INLINE void multiply_slices(SUMS(sums), __local uint4 *memory, const Task *task, uint position, uint warpgroup,
                            int next_team, PROLOGUE_PARAMETERS const Sizes p) {
    uint slot = position % STAGES, lap = position / STAGES % 2, slice = 0, earlier;
    SUMS(of_slice) = {{{0}}};
    START_PROLOGUE(task);
    _Pragma("unroll 1") do {
        await_signal(FULL(slot), lap);
        APPLY_PROLOGUE(STAGE(slot), task->first_slice + slice);
        if (HAS_PROLOGUE || !IS_MATRIX && !SPLITS) fence_copies();
        if (HAS_PROLOGUE) team_barrier();
        start_products(SPLITS ? of_slice : sums, STAGE(slot), warpgroup);
        PREPARE_PROLOGUE(task->first_slice + slice + 1);
        if (SPLITS) {
            finish_products(of_slice);
            if (LANE == 0) arrive(EMPTY(slot));
            EACH_SUM(i, j, k) sums[i][j][k] += of_slice[i][j][k];
        } else {
            await_groups(1);
            if (slice && LANE == 0) arrive(EMPTY(earlier));
        }
        earlier = slot;
        ADVANCE(slot, lap);
    } while (++slice < task->slices);
    if (SPLITS) return;
    if (TEAMS > 1 && next_team >= 0) give_turn(next_team);
    finish_products(sums);
    if (LANE == 0) arrive(EMPTY(earlier));
}

KERNEL persistent(__global y_t *restrict y, __global const x_t *restrict x, __global const x_t *restrict w,
                  __global const uint4 *restrict parts,
                  MAP_PARAMETER SPLIT_K_PARAMETERS PROLOGUE_PARAMETERS RESIDUAL_PARAMETER const Sizes p) {
    __global const y_t *bias = (__global const y_t *)(parts + p.bias_start);
    __local uint4 memory[STAGES * STAGE_BYTES / 16 + STAGES] __attribute__((aligned(1024)));
    __local uint is_last;
    if (TEAM_REGISTERS) leave_registers_for(1);  // without which `set_registers` is ignored
    if (get_local_id(0) < STAGES) {
        prepare_signal(FULL(get_local_id(0)), SIGNALLERS);
        prepare_signal(EMPTY(get_local_id(0)), TEAM / 32);
        fence_copies();
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint warpgroup = own_warpgroup();
    if (warpgroup == 0) {
        set_registers("dec", FETCHER_REGISTERS);
        fetch_tasks(memory, x, parts, MAP p);
    } else {
        set_registers("inc", TEAM_REGISTERS);
        const uint team = TEAMS > 1 ? (warpgroup - 1) / (TEAM / 128) : 0;
        const bool are_usual = all_tiles_are_usual(bias);
        uint position = team * p.slices;
        _Pragma("unroll 1") for (uint index = get_group_id(0) + team * p.units; index < p.tasks; index += TEAMS * p.units) {
            Task task;
            SUMS(sums);
            locate_task(&task, index, p);
            start_sums(sums, &task, bias, RESIDUAL p);
            if (TEAMS > 1 && index >= p.units) await_turn(team);
            const int next_team = index + p.units < p.tasks ? (team + 1) % TEAMS : -1;
            multiply_slices(sums, memory, &task, position, (warpgroup - 1) % (TEAM / 128), next_team, PROLOGUE_ARGUMENTS p);
            position += TEAMS * task.slices;
#if SPLIT_K
            if (!gather_shares(sums, &task, partials, arrivals, &is_last, p)) continue;
#endif
            store_sums(sums, &task, are_usual, y, x, w, bias, PROLOGUE_ARGUMENTS RESIDUAL p);
        }
    }
}
