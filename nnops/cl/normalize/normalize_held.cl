// Normalisation of sets that a reduction group holds whole in its registers, RUN elements to a lane. It reduces twice,
// for the centre and then for the total, and so computes each term only once. A lane's elements come in pieces of WIDTH
// neighbours. If that is more than 1, a set lies along memory, and so do its scale and its bias.

#define PIECE(i) ((member.lane + (i) / WIDTH * p.lanes) * WIDTH)
#define FOR_RUN UNROLLED(i, RUN) if (PIECE(i) < set.size)
#define FOR_PIECES UNROLLED(i, RUN) if (i % WIDTH == 0 && PIECE(i) < set.size)
#define add(a, b) ((a) + (b))

KERNEL normalize_held(__global y_t *y, __global const x_t *x, __global const value_t *scale,
                      __global const value_t *bias, __global void *no_summaries, const value_t eps,
                      const int no_phase, const Sizes p) {
    __local value_t slots[4][GROUP];
    const Member member = this_member(p);
    const Set set = set_at(get_group_id(0) * p.outputs.value + member.output, p);
    const value_t pivot = pivot_of(x, set, p);

    value_t run[RUN] = {0}, terms[RUN] = {0}, centre = CENTRE_IS_MAXIMUM ? LOWEST : 0, total = 0;
#if WIDTH > 1
    FOR_PIECES load_run(x_t, run + i, x + (p.x_offset + set.start + PIECE(i)));
#else
    FOR_RUN run[i] = ELEMENT(PIECE(i));
#endif
#if CENTRE_IS_MAXIMUM
    FOR_RUN centre = fmax(centre, run[i]);
    ALL_REDUCE_NUMBER(slots[0], slots[1], member, centre, fmax);
#elif CENTRE_IS_MEAN
    FOR_RUN centre += run[i] - pivot;
    ALL_REDUCE_NUMBER(slots[0], slots[1], member, centre, add);
    centre /= p.size;
#endif
    FOR_RUN {
        run[i] = run[i] - pivot - centre;
        total += terms[i] = term(run[i]);
    }
    ALL_REDUCE_NUMBER(slots[2], slots[3], member, total, add);

    const value_t gain = factor(total, p.size, eps);
    FOR_RUN run[i] = result(run[i], terms[i], gain);
#if WIDTH > 1
    if (IS_AFFINE && p.has_scale) {
        FOR_PIECES load_run(float, terms + i, scale + (p.scale_offset + PIECE(i)));
        FOR_RUN run[i] *= terms[i];
    }
    if (IS_AFFINE && p.has_bias) {
        FOR_PIECES load_run(float, terms + i, bias + (p.bias_offset + PIECE(i)));
        FOR_RUN run[i] += terms[i];
    }
    FOR_PIECES store_run(y_t, run + i, y + (p.y_offset + set.start + PIECE(i)));
#else
    FOR_RUN run[i] = scaled(run[i], scale, bias, set, PIECE(i), p);
    FOR_RUN STORE(p.y_offset + place(set, PIECE(i), p), run[i]);
#endif
}
