// An array's axes under a window. `items` counts the work-items along one, and `margins` is its place in the table.

typedef struct { int size, before, after, stride, margins; Divisor items; } Axis;
typedef struct { Axis each[AXES]; } Axes;
