// One pass of the scan that finds the true state at the start of each chunk. A work-item adds to its own state of SIZE
// numbers the RADIX - 1 earlier ones that lie `p.apart` from each other, carried forward by Horner's rule.
KERNEL carry_states(__global value_t *restrict carried, __global const value_t *restrict states,
                    __global const value_t *restrict transitions, const Sizes p) {
    const int here = get_global_id(0);
    if (here >= p.count) return;
    __global const value_t *transition = transitions + p.transitions_offset + p.level * SIZE * SIZE;
    value_t total[SIZE], next[SIZE];
    UNROLLED(row, SIZE) total[row] = 0;
    for (int earlier = here - min(RADIX - 1, here / p.apart) * p.apart; earlier <= here; earlier += p.apart) {
        UNROLLED(row, SIZE) {
            next[row] = states[p.states_offset + earlier * SIZE + row];
            UNROLLED(column, SIZE) next[row] += transition[row * SIZE + column] * total[column];
        }
        UNROLLED(row, SIZE) total[row] = next[row];
    }
    UNROLLED(row, SIZE) carried[p.carried_offset + here * SIZE + row] = total[row];
}
