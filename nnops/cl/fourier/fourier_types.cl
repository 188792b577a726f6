// How a work-group moves its tile of lines between local and global memory. Work-items form a grid of `width` columns,
// which run along a line or, if `is_across`, over neighbouring lines. Each turn, the grid advances by lines or by points.
typedef struct {
    Divisor width;
    uint is_across, items, turns, line_advance, point_advance, points;
    int point_step, steps[3];  // in global memory; the steps are those of the three axes that the lines are spread over
} Transfer;

// One stage of Stockham's algorithm joins `radix` transforms of `done` points, which lie `span` points apart.
typedef struct { uint radix, span, first_twiddle; Divisor done; } Stage;

typedef struct { uint by_axis[3]; } Steps;
