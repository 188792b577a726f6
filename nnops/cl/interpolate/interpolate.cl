// Interpolation, with one work-item for each output.
// Products and sums are in SciPy's order and never fused, so that an integer result rounds as its does.
#pragma OPENCL FP_CONTRACT OFF

#define RESULT 2
#define CARRIED 3
#define FIRST_TERM 4

FUNCTIONS

KERNEL interpolate(__global y_t *y, __global const x_t *x, __global const given_t *given,
                   __global const real_t *edges, const work_t fill, const Sizes p) {
    if (get_global_id(0) >= p.walk.units) return;
    uint at[STREAMS] = {0};
    LOCATE(p.walk, get_global_id(0), at);

    int offsets[AXES][TAPS];  // a negative one stands for the fill value
    work_t weights[AXES][TAPS];
    bool is_lost = false;
    UNROLLED(axis, AXES) {
        __global const real_t *edge = edges + p.edges_offset + axis * EDGE_FIELDS;
        const int size = p.axes[axis].size;
        real_t place = 0;
        UNROLLED(term, STREAMS - FIRST_TERM)
            place += (real_t)LOAD_GIVEN(p.given_offset + axis * p.axis_step + (int)at[FIRST_TERM + term]);
        place += edge[0];
        if (!(place >= 0 && place <= edge[1])) {
            place = placed(place, EDGES(edge));
            is_lost |= isnan(place);
            place = isnan(place) ? 0 : place;
        }
        const int first = first_tap(place);
        const work_t own[] = {WEIGHTS(place)};
        UNROLLED(tap, TAPS) {
            int index = first + tap;
            if ((uint)index >= size) index = min(source(index, EDGES(edge)), size - 1);
            offsets[axis][tap] = index * p.axes[axis].step;
            weights[axis][tap] = own[tap];
        }
    }

    work_t total = is_lost ? fill : 0;
    if (!is_lost) {
#if IS_UNROLLED
        _Pragma("unroll")
#endif
        for (int number = 0; number < ALL_TAPS; number++) {
            int taps[AXES], rest = number, offset = 0, signs = 0;
            UNROLLED(i, AXES) {
                const int axis = AXES - 1 - i;
                taps[axis] = rest % TAPS;
                rest /= TAPS;
                offset += offsets[axis][taps[axis]];
                signs |= offsets[axis][taps[axis]];
            }
            work_t value = signs < 0 ? fill : (work_t)LOAD_X(p.x_offset + (int)at[CARRIED] + offset);
            UNROLLED(axis, AXES) value *= weights[axis][taps[axis]];
            total += value;
        }
    }
    STORE(p.y_offset + at[RESULT], stored(total));
}
