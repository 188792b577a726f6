// Mesa's llvmpipe allows a work-item 65,535 turns of all its loops together. After that it silently leaves each loop
// after one turn. So a kernel runs one more loop before it returns, and raises a flag if that ends early too.

static void check_loops(__global volatile int *flag) {
    int turns = 0;
    while (turns < 2 + flag[1]) turns++;  // flag[1] is zero, but the compiler can't know that
    if (turns < 2 + flag[1]) flag[0] = 1;
}
