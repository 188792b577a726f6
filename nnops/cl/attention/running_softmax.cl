// The lanes of `Attention.numbers`.
#define SCALE s0
#define FILL s1
#define EMPTY_GAIN s2
#define NAN_GAIN s3

#define UNLESS_NAN(weight) fmax(weight, (value_t)0)

// What turns a row's weighted sums into its result.
INLINE value_t gain(value_t total, value4 numbers) {
    return total > 0 ? 1 / total : total == 0 ? numbers.EMPTY_GAIN : numbers.NAN_GAIN;
}
