// Makes the tensor map by which Hopper's copy engine fetches a slice of `p.box_rows` rows of a matrix into a stage.
//
// A tensor map holds its array's address. This one serves any matrix of its shape: it starts at address zero, and has
// two more axes whose coordinates are the low and the high bits of an address. They must name the matrix's own first
// element, because the engine also asks for that address when it fills what lies beyond the extents with zeros.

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
        SET_AXIS(0, ROW_BYTES, p.width);
        SET_AXIS(1, p.box_rows, p.rows);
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
