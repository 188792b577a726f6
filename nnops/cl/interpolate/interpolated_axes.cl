// The axes of an array that `interpolate` reads between elements.

typedef struct { int size, step; } Axes[AXES];
