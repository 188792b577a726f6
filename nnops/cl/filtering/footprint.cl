// Reads the taps of a window for RUN outputs, which lie in one column and in neighbouring rows.
//
// `table` starts with a row of 1 + AXES ints for each tap: its distance from the output in memory, and then along each
// axis. The axes' margins follow. Axes run from the fastest, so 0 has the columns and 1 the rows.

typedef struct {
    int along[AXES], index;
    // Whether no tap of any of the outputs crosses a boundary, but perhaps the ends of the rows. Those are left out, as
    // they would split many of a GPU's warps.
    bool is_inside;
} Place;

// Compiles a statement twice, so that the loops of most work-items know nothing of the other boundaries.
#define UNSWITCHED(place, statement) \
    if (place.is_inside) { place.is_inside = true; statement; } else { place.is_inside = false; statement; }

// False if the work-item has nothing to do.
INLINE bool find_place(Place *place, uint item, const Axes axes) {
    place->index = 0;
    place->is_inside = true;
    UNROLLED(a, AXES) {
        const Axis axis = axes.each[a];
        const int run = a == 1 ? RUN : 1, at = split_off(&item, axis.items) * run;
        place->along[a] = at;
        place->index += at * axis.stride;
        place->is_inside &= a == 0 || (at >= axis.before && at + run + axis.after <= axis.size);
    }
    return item == 0;
}

// The element at a place along an axis, or a negative number for the constant.
INLINE int source(__global const int *table, const Axis axis, int at) {
    return (uint)at < axis.size ? at : table[axis.margins + axis.before + (at < 0 ? at : at - axis.size)];
}

INLINE void read_tap(value_t *values, __global const x_t *x, __global const int *table, const Axes axes,
                     const Place *place, int tap, value_t cval) {
    __global const int *distances = table + tap * (1 + AXES);
    const Axis rows = axes.each[1];
    if (place->is_inside) {
        const Axis columns = axes.each[0];
        const int column = place->along[0] + distances[1];
        int first = place->index + distances[0];
        if ((uint)column >= columns.size) {
            const int found = source(table, columns, column);
            if (found < 0) {
                UNROLLED(i, RUN) values[i] = cval;
                return;
            }
            first += found - column;
        }
        UNROLLED(i, RUN) values[i] = LOAD(first + i * rows.stride);
        return;
    }
    int start = 0, signs = 0;
    UNROLLED(a, AXES) {
        if (a == 1) continue;
        const int found = source(table, axes.each[a], place->along[a] + distances[1 + a]);
        start += found * axes.each[a].stride;
        signs |= found;
    }
    UNROLLED(i, RUN) {
        const int row = source(table, rows, min(place->along[1] + i, rows.size - 1) + distances[2]);
        values[i] = (signs | row) < 0 ? cval : LOAD(start + row * rows.stride);
    }
}
