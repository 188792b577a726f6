// Normalisation of sets that a reduction group holds whole in its registers, RUN elements to a lane. It reduces twice,
// for the centre and then for the total, and so computes each term only once.

#define OWN(i) (member.lane + (i) * p.lanes)
#define FOR_RUN UNROLLED(i, RUN) if (OWN(i) < set.size)

KERNEL normalize_held(__global y_t *y, __global const x_t *x, __global const value_t *scale,
                      __global const value_t *bias, __global void *no_summaries, const value_t eps,
                      const int no_phase, const Sizes p) {
    __local value_t slots[4][GROUP];
    const Member member = this_member(p);
    const Set set = set_at(get_group_id(0) * p.outputs.value + member.output, p);
    const value_t pivot = PIVOT(ELEMENT, set.size);

    value_t run[RUN] = {0}, terms[RUN] = {0}, centre = CENTRE_IS_MAXIMUM ? LOWEST : 0, total = 0;
    FOR_RUN run[i] = ELEMENT(OWN(i));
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
    FOR_RUN scale_piece(run + i, scale, bias, set, OWN(i), p);
    FOR_RUN STORE(p.y_offset + place(set, OWN(i), p), run[i]);
}
