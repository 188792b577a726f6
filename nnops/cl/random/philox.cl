// Philox. Each work-item makes one block, and from it PER_BLOCK neighbouring numbers.

FORMULAS

INLINE uint4 scrambled(uint4 words, uint2 key) {
    UNROLLED(turn, ROUNDS) {
        const uint2 high = mul_hi(words.even, MULTIPLIERS), low = words.even * MULTIPLIERS;
        words = (uint4)(high.s1 ^ words.s1 ^ key.s0, low.s1, high.s0 ^ words.s3 ^ key.s1, low.s0);
        key += KEY_STEPS;
    }
    return words;
}

KERNEL philox(__global y_t *y, __global const uint *state, __global const parameter_t *parameter, const Sizes p) {
    const uint block = get_global_id(0), first = block * PER_BLOCK;
    if (block >= p.blocks) return;
    state += p.state_offset;
    const parameter_t given = parameter[p.parameter_offset + block * p.parameter_step];
    for (uint attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        const uint4 counter = vload4(0, state) + (uint4)(block, attempt, 0, 0);
        const uint4 words = scrambled(counter, vload2(2, state));
        const number_t numbers[] = {NUMBERS(words, given)};
        if (attempt + 1 < MAX_ATTEMPTS && numbers[0] < 0) continue;
        UNROLLED(i, PER_BLOCK)
            if (first + i < p.size) STORE(p.y_offset + first + i, numbers[i]);
        break;
    }
}
