// Steps of an LSTM. A reduction group computes the four gates of one hidden unit for ROWS sequences, and applies them.
// A step needs every unit's last output. So a work-group that has all the units runs many steps, with a barrier between
// them, and otherwise each step is a launch. `y` holds each step's outputs, then the last output and the last cell.
// A lane keeps its first HELD weights in registers from step to step, so that the others may fit in the nearest cache.

NEW_CELL
NEW_OUTPUT

typedef JOIN(value_t, 4) Gates;
typedef struct { Gates of[ROWS]; } Sums;

static inline Sums add_sums(Sums a, Sums b) {
    UNROLLED(i, ROWS) a.of[i] += b.of[i];
    return a;
}

#define SLOT(time, row) ((((time) * p.batch + (row)) * p.directions + direction) * p.hidden)
#define OWNS(i) (unit < p.hidden && top + (i) < p.batch && member.lane == (i) % p.lanes)  // and so applies its gates
#define FOR_HELD(j) UNROLLED(j, HELD) if (TERM(j) < p.hidden)
#define TERM(j) (member.lane + (j) * p.lanes)

KERNEL lstm(__global value_t *y, __global const Gates *weights, __global const value_t *gates,
            __global const value_t *first_output, __global const value_t *first_cell, __global const long *lengths,
            const value_t bound, const int first_step, const Sizes p) {
    __local Sums slots[GROUP];
    const Member member = this_member(p);
    uint direction = get_group_id(0);
    const int first_unit = split_off(&direction, p.slices) * p.slice, top = split_off(&direction, p.bands) * ROWS;
    const bool is_reversed = direction >= p.first_reversed;
    y += p.y_offset, gates += p.gates_offset, weights += direction * p.hidden * p.hidden;
    first_output += p.first_output_offset + direction * p.batch * p.hidden;
    first_cell += p.first_cell_offset + direction * p.batch * p.hidden;

    const int rounds = (p.slice + p.outputs.value - 1) / p.outputs.value;
    Gates held[HELD];
    UNROLLED(j, HELD) held[j] = 0;
    for (int turn = 0; turn < p.at_once * rounds; turn++) {
        const int step = first_step + turn / rounds, unit = first_unit + turn % rounds * p.outputs.value + member.output;
        int time[ROWS];
        bool is_running[ROWS];
        __global const value_t *output[ROWS];
        Sums sums;
        UNROLLED(i, ROWS) {
            const int row = min(top + i, p.batch - 1);
            const int length = p.has_lengths ? lengths[p.lengths_offset + row] : p.steps;
            is_running[i] = step < length;
            time[i] = is_running[i] && is_reversed ? length - 1 - step : step;
            output[i] = is_running[i] && step ? y + SLOT(time[i] + (is_reversed ? 1 : -1), row) : first_output + row * p.hidden;
            sums.of[i] = 0;
            if (OWNS(i)) {  // the input's share comes from memory while the weights do
                __global const value_t *given = gates + 4 * SLOT(time[i], row) + unit;
                sums.of[i] = (Gates)(given[0], given[p.hidden], given[2 * p.hidden], given[3 * p.hidden]);
            }
        }
        if (unit < p.hidden) {
            if (turn == 0 || rounds > 1) FOR_HELD(j) held[j] = weights[TERM(j) * p.hidden + unit];
            FOR_HELD(j) UNROLLED(i, ROWS) sums.of[i] += held[j] * output[i][TERM(j)];
            _Pragma("unroll 4") for (int k = TERM(HELD); k < p.hidden; k += p.lanes) {
                const Gates weight = weights[k * p.hidden + unit];
                UNROLLED(i, ROWS) sums.of[i] += weight * output[i][k];
            }
        }
        ALL_REDUCE(slots, member, sums, add_sums);

        UNROLLED(i, ROWS) if (OWNS(i)) {
            const int here = SLOT(time[i], top + i), last = SLOT(p.steps, top + i) + unit;
            const int last_cell = SLOT(p.steps + 1, top + i) + unit;
            const Gates z = sums.of[i];
            const value_t old = step ? y[last_cell] : first_cell[(top + i) * p.hidden + unit];
            const value_t cell = new_cell(z.x, z.y, z.z, old, bound), h = new_output(z.w, cell);
            y[here + unit] = is_running[i] ? h : 0;
            if (is_running[i] || step == 0) {
                y[last] = is_running[i] ? h : output[i][unit];
                y[last_cell] = is_running[i] ? cell : old;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
}
