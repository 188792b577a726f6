// A walk over an index space, which follows STREAMS affine functions of the index.
// A stream is one such function. A unit is one work-item's run of elements. Streams 0 and 1 are the column and the row,
// which say where a unit overhangs the array.
// Then come the operands' positions, and last the GUARDS coordinates to be checked.
// Streams are unsigned, so they may wrap on the way to a position that is in range.

typedef struct {
    uint rank, units;
    uint start[STREAMS];
    uint run_step[STREAMS];  // from one element of a unit to the next
    uint limit[STREAMS];
    struct { Divisor extent; uint step[STREAMS]; } axes[RANK];  // fastest first
} Walk;

// Moves the streams in `at` to the first element of a unit. Constant indices keep the walk out of private memory.
#define LOCATE(walk, unit, at) do {                                                  \
    uint rest = (unit);                                                              \
    UNROLLED(stream, STREAMS) at[stream] += walk.start[stream];                      \
    UNROLLED(axis, RANK) {                                                           \
        if (axis >= walk.rank) break;                                                \
        const uint index = split_off(&rest, walk.axes[axis].extent);                 \
        UNROLLED(stream, STREAMS) at[stream] += index * walk.axes[axis].step[stream]; \
    }                                                                                \
} while (0)

#define STREAM(walk, at, stream, i) (at[stream] + (i) * walk.run_step[stream])
#define HOLDS(walk, at, stream, i) (STREAM(walk, at, stream, i) < walk.limit[stream])
#define IN_BOUNDS(walk, at, i) (HOLDS(walk, at, 0, i) & HOLDS(walk, at, 1, i))
#define FOR_GUARDS(stream) _Pragma("unroll") for (int stream = STREAMS - GUARDS; stream < STREAMS; stream++)
