// Makes the tensor map by which Hopper's copy engine fetches a box of `p.rows` rows, `p.pitch` bytes apart, into a stage.
//
// A tensor map holds its array's address and extents. This one serves any array: it starts at address zero and is one
// box large, and it has two more axes whose coordinates are the low and the high bits of an address. See `copy_rows`.

#define REPLACE(field, bits, ordinal, value) \
    asm volatile(HOPPER("tensormap.replace.tile." field ".shared::cta.b1024." bits " [%0], " ordinal "%1;") :: "r"(draft), value : "memory")
#define SET_AXIS(axis, box, extent) do {                \
    REPLACE("box_dim", "b32", #axis ", ", "r"(box));      \
    REPLACE("global_dim", "b32", #axis ", ", "r"(extent)); \
    REPLACE("element_stride", "b32", #axis ", ", "r"(1)); \
} while (0)
#define SET_STRIDE(after_axis, bytes) REPLACE("global_stride", "b64", #after_axis ", ", "l"((ulong)(bytes)))
#define SWIZZLE_OF_128_BYTES 3

KERNEL describe_rows(__global uint *map, const Sizes p) {
    __local uint words[GROUP] __attribute__((aligned(128)));
    const uint draft = (uint)(size_t)words;
    words[get_local_id(0)] = 0;  // which also says that the elements are bytes, and that zeros lie beyond the extents
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0) {
        REPLACE("rank", "b32", "", "n"(4 - 1));
        REPLACE("swizzle_mode", "b32", "", "n"(SWIZZLE_OF_128_BYTES));
        SET_AXIS(0, ROW_BYTES, ROW_BYTES);
        SET_AXIS(1, p.rows, p.rows);
        SET_AXIS(2, 1, 1 << LOW_BITS - 4);
        SET_AXIS(3, 1, 1 << 57 - LOW_BITS);
        SET_STRIDE(0, p.pitch);
        SET_STRIDE(1, 16);
        SET_STRIDE(2, 1UL << LOW_BITS);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    asm volatile(HOPPER("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;")
                 :: "l"(map), "r"(draft) : "memory");
}
