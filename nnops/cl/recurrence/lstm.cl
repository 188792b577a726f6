// Steps of an LSTM. A reduction group computes the four gates of one hidden unit for ROWS sequences, and applies them.
// A step needs every unit's last output. So a work-group that has all the units runs many steps, with a barrier between
// them, and otherwise each step is a launch. `y` holds each step's outputs, then the last output and the last cell.
// A lane may keep its first HELD weights in registers from step to step, so that the others fit in the nearest cache.

NEW_CELL
NEW_OUTPUT

typedef JOIN(value_t, 4) Gates;

#define SLOT(time, row) ((((time) * p.batch + (row)) * p.directions + direction) * p.hidden)

// Where a sequence stands at this step. Past its length it is not running, and its state stays.
#define STANDING(row)                                                              \
    const int length = p.has_lengths ? lengths[p.lengths_offset + row] : p.steps;  \
    const bool is_running = step < length;                                         \
    const int time = is_running && is_reversed ? length - 1 - step : step

KERNEL lstm(__global value_t *y, __global const Gates *weights, __global const value_t *gates,
            __global const value_t *first_output, __global const value_t *first_cell, __global const long *lengths,
            const value_t bound, const int first_step, const Sizes p) {
    __local Gates shares[ROWS][GROUP];
    const Member member = this_member(p);
    uint direction = get_group_id(0);
    const int first_unit = split_off(&direction, p.slices) * p.slice, top = split_off(&direction, p.bands) * ROWS;
    const bool is_reversed = direction >= p.first_reversed;
    y += p.y_offset, gates += p.gates_offset, weights += direction * p.hidden * p.hidden;
    first_output += p.first_output_offset + direction * p.batch * p.hidden;
    first_cell += p.first_cell_offset + direction * p.batch * p.hidden;

    const bool holds = HELD && p.rounds.value == 1 && HELD * p.lanes <= p.hidden;
    const int first_held = member.lane * HELD, first_loaded = (holds ? HELD * p.lanes : 0) + member.lane;
    Gates held[HELD + 1];
    UNROLLED(j, HELD)
        held[j] = holds ? weights[(first_held + j) * p.hidden + min(first_unit + member.output, p.hidden - 1u)] : 0;

    for (uint turn = 0; turn < p.at_once * p.rounds.value; turn++) {
        uint steps_done = turn;
        const int unit = first_unit + split_off(&steps_done, p.rounds) * p.outputs.value + member.output;
        const int step = first_step + steps_done;

        // Lane i applies the gates of sequence i. What it needs for that comes from memory while the weights do.
        const int own_row = min(top + member.lane, p.batch - 1u);
        const bool applies = unit < p.hidden && member.lane < ROWS && own_row == top + member.lane;
        STANDING(own_row);
        const int last = SLOT(p.steps, own_row) + unit, last_cell = SLOT(p.steps + 1, own_row) + unit;
        Gates z = 0;
        value_t old_cell = 0;
        if (applies) {
            __global const value_t *given = gates + 4 * SLOT(time, own_row) + unit;
            z = (Gates)(given[0], given[p.hidden], given[2 * p.hidden], given[3 * p.hidden]);
            old_cell = *(step ? y + last_cell : first_cell + own_row * p.hidden + unit);
        }

        __global const value_t *output[ROWS];
        Gates sums[ROWS];
        UNROLLED(i, ROWS) {
            const int row = min(top + i, p.batch - 1);
            STANDING(row);
            output[i] = is_running && step ? y + SLOT(time + (is_reversed ? 1 : -1), row) : first_output + row * p.hidden;
            sums[i] = 0;
        }
        if (unit < p.hidden) {
            if (holds) UNROLLED(j, HELD) UNROLLED(i, ROWS) sums[i] += held[j] * (output[i] + first_held)[j];
            for (int first = first_loaded; first < p.hidden; first += LOADS * p.lanes) {
                Gates loaded[LOADS];  // beyond the end it reads the last term again, so no load waits for a branch
                value_t h[LOADS][ROWS];
                UNROLLED(j, LOADS) loaded[j] = weights[min(first + j * p.lanes, p.hidden - 1) * p.hidden + unit];
                UNROLLED(j, LOADS) UNROLLED(i, ROWS) h[j][i] = output[i][min(first + j * p.lanes, p.hidden - 1)];
                UNROLLED(j, LOADS) UNROLLED(i, ROWS)
                    sums[i] = first + j * p.lanes < p.hidden ? sums[i] + loaded[j] * h[j][i] : sums[i];
            }
        }
        UNROLLED(i, ROWS) shares[i][get_local_id(0)] = sums[i];
        barrier(CLK_LOCAL_MEM_FENCE);

        if (applies) {
            for (int lane = 0; lane < min(p.lanes, p.hidden); lane++)
                z += shares[member.lane][lane * p.outputs.value + member.output];
            const value_t cell = new_cell(z.x, z.y, z.z, old_cell, bound), h = new_output(z.w, cell);
            y[SLOT(time, own_row) + unit] = is_running ? h : 0;
            if (is_running || step == 0) {
                y[last] = is_running ? h : first_output[own_row * p.hidden + unit];
                y[last_cell] = is_running ? cell : old_cell;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
}
