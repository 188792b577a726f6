// The leading axes of OPERANDS stacks of matrices, fastest first.
typedef struct { uint rank; struct { Divisor extent; uint step[OPERANDS]; } axes[RANK]; } Stack;

// Moves each of the positions in `at` on to the start of a matrix.
#define LOCATE(stack, matrix, at) do {                                                      \
    uint rest = (matrix);                                                                   \
    UNROLLED(axis, RANK) if (axis < stack.rank) {                                           \
        const uint index = split_off(&rest, stack.axes[axis].extent);                       \
        UNROLLED(operand, OPERANDS) at[operand] += index * stack.axes[axis].step[operand];  \
    }                                                                                       \
} while (0)
