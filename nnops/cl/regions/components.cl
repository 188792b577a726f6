// Connected components, by union-find on runs of elements. Rows are packed into words of 32 bits, with a word of zeros
// before and after each, and a work-item takes one word. A run ends with its word, and its node is 1 plus its first
// element's index. The root of a set is its lowest node, which puts the labels in SciPy's order. Node 0 is the root of
// all that has a seed.

enum { PACK, JOIN_RUNS, FLATTEN, WRITE };
enum { LEFT = 1, ABOVE = 2, RIGHT = 4 };

typedef volatile __global int *Parents;

// It halves the path on its way. A parent only ever moves up to an ancestor, so a stale one still leads to the root.
static int root_of(Parents parents, int node) {
    for (int parent = PEEK(parents + node); parent != node; parent = PEEK(parents + node)) {
        const int grandparent = PEEK(parents + parent);
        if (grandparent != parent) atomic_min(parents + node, grandparent);
        node = grandparent;
    }
    return node;
}

static void unite(Parents parents, int a, int b) {
    while (true) {
        a = root_of(parents, a), b = root_of(parents, b);
        const int high = max(a, b);
        if (a == b || atomic_cmpxchg(parents + high, high, min(a, b)) == high) break;
    }
}

INLINE int highest_bit(uint bits) { return 31 - clz(bits); }
#define EACH_BIT(bit, bits) for (uint rest = (bits), bit; bit = highest_bit(rest), rest; rest ^= 1u << bit)

// `joins` has all bits set if neighbours in a row are connected, and else none.
INLINE uint starts_of(uint bits, uint joins) { return bits & ~(bits << 1 & joins); }

// The node of an element in the word whose first element is `first`, or in a word beside it.
INLINE int node_at(__global const uint *word, int first, int bit, uint joins) {
    const int words = bit >> 5;
    return 1 + first + 32 * words + highest_bit(starts_of(word[words], joins) & ~0u >> (31 - (bit & 31)));
}

INLINE uint packed(__global const uchar *x, int length) {
    uint bits = 0;
    for (int bit = 0; bit < length; bit++) bits |= (uint)(x[bit] != 0) << bit;
    return bits;
}

// Once for each stretch where runs of two rows touch. A corner adds nothing if the runs go on to lie above each other.
static void join_rows(Parents parents, __global const uint *word, int first, __global const uint *over, int over_first,
                      int neighbours, uint joins) {
    const uint own = *word, above = neighbours & ABOVE ? *over : 0, known = neighbours & ABOVE ? joins : 0;
    const uint left = own << 1 | word[-1] >> 31, over_left = *over << 1 | over[-1] >> 31;
    const uint right = own >> 1 | word[1] << 31, over_right = *over >> 1 | over[1] << 31;
    const uint touches[3] = {
        neighbours & LEFT ? own & over_left & ~((above | left) & known) : 0,
        own & above & ~(left & over_left & joins),
        neighbours & RIGHT ? own & over_right & ~((above | right) & known) : 0,
    };
    UNROLLED(side, 3) EACH_BIT(bit, touches[side])
        unite(parents, node_at(word, first, bit, joins), node_at(over, over_first, (int)bit + side - 1, joins));
}

// FLATTEN marks the roots among each word's bits, and counts them. The host turns the counts into running totals.
KERNEL components(__global y_t *y, __global const uchar *x, __global const uchar *seeds, __global uint *bits,
                  __global int *parents, __global uint *roots, __global int *counts, __global const int *links,
                  const int phase, const Sizes p) {
    uint row = get_global_id(0);
    const int column = phase == WRITE ? split_off(&row, p.width) : 32 * split_off(&row, p.words);
    if (row >= p.rows) return;
    const int width = p.width.value, pitch = p.words.value + 1, first = row * width + (column & -32);
    const int number = row * p.words.value + column / 32, length = min(32, width - column);
    __global uint *word = bits + 1 + row * pitch + column / 32;
    const uint joins = p.joins;

    if (phase == PACK) {
        const uint own = *word = packed(x + p.x_offset + first, length);
        EACH_BIT(bit, starts_of(own, joins)) parents[1 + first + bit] = 1 + first + bit;
        if (column + length == width) word[1] = 0;
        if (number == 0) bits[0] = parents[0] = 0;
    } else if (phase == JOIN_RUNS && *word) {
        if (*word & word[-1] >> 31 & joins) unite(parents, 1 + first, node_at(word, first, -1, joins));
        if (HAS_SEEDS) {
            const uint seeded = starts_of(*word & packed(seeds + p.seeds_offset + first, length), joins);
            EACH_BIT(bit, seeded) unite(parents, 0, node_at(word, first, bit, joins));
        }
        __global const int *link = links + p.axes;  // after the axes' sizes
        for (int i = 0; i < p.links; i++, link += p.axes + 2) {
            bool is_inside = true;
            for (int axis = p.axes - 1, rest = row; axis >= 0; rest /= links[axis--])
                is_inside &= (uint)(rest % links[axis] + link[2 + axis]) < links[axis];
            if (is_inside) join_rows(parents, word, first, word - link[1] * pitch, first - link[1] * width, link[0], joins);
        }
    } else if (phase == FLATTEN) {
        uint found = 0;
        EACH_BIT(bit, starts_of(*word, joins)) found |= (uint)(root_of(parents, 1 + first + bit) == 1 + first + bit) << bit;
        roots[number] = found, counts[number] = popcount(found);
    } else if (phase == WRITE) {
        int result = 0;
        if (*word >> (column & 31) & 1) {
            int root = node_at(word, first, column & 31, joins);
            while (parents[root] != root) root = parents[root];
            result = root == 0;
            if (!HAS_SEEDS) {
                uint root_row = root - 1;
                const int at = split_off(&root_row, p.width), home = root_row * p.words.value + at / 32;
                result = counts[home] - popcount(roots[home] >> (at & 31)) + 1;
            }
        }
        y[p.y_offset + row * width + column] = result;
        if (!HAS_SEEDS && get_global_id(0) == 0) y[p.y_offset + p.rows * width] = counts[p.rows * p.words.value - 1];
    }
}
