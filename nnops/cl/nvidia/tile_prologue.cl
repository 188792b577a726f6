// A pointwise layer's prologue: the team maps each slice of inputs in its stage, before it multiplies it. A work-item has
// the same chunk of several rows. The map's other inputs are PROLOGUE_VECTORS vectors, with a value for each channel.

#define OWN_CHUNKS (TILE_PIXELS * 8 / TEAM)
#define CHUNK_VECTORS(name) float name[CHUNK][PROLOGUE_VECTORS + 1]
#define OWN_TERM(slice) (((slice) * 8 + TEAM_ITEM % 8) * CHUNK)

// Brings the vectors into the cache, so that no slice waits for its part of them to come from memory.
INLINE void prefetch_vectors(PROLOGUE_PARAMETERS const Sizes p) {
    _Pragma("unroll 1") for (uint channel = TEAM_ITEM * 8; channel < p.depth; channel += TEAM * 8) {
        __global const void *lines[] = {VECTOR_ADDRESSES(channel) 0};
        UNROLLED(i, PROLOGUE_VECTORS) prefetch_line(lines[i]);
    }
}

INLINE void load_vectors(CHUNK_VECTORS(vectors), uint slice, PROLOGUE_PARAMETERS const Sizes p) {
    const uint first = OWN_TERM(slice) < p.depth ? OWN_TERM(slice) : 0;
    UNROLLED(k, CHUNK) {
        const float of_channel[] = {VECTORS_AT(first, k) 0};
        UNROLLED(i, PROLOGUE_VECTORS) vectors[k][i] = of_channel[i];
    }
}

INLINE void map_inputs(Stage stage, uint slice, CHUNK_VECTORS(vectors), const Sizes p) {
    if (OWN_TERM(slice) >= p.depth) return;  // the zeros past the last channel stay
    stage += CHUNK_AT(TEAM_ITEM / 8, TEAM_ITEM % 8);
    uint4 chunks[OWN_CHUNKS];
    UNROLLED(i, OWN_CHUNKS) chunks[i] = load_chunk(stage + i * TEAM * 16);
    UNROLLED(i, OWN_CHUNKS) {
        float values[CHUNK];
        uint bits[4];
#if X_IS_HALF
        vstore8(eight_half_values(chunks[i]), 0, values);
        UNROLLED(k, CHUNK) values[k] = mapped(values[k], vectors[k]);
        vstore4(eight_half_bits(vload8(0, values)), 0, bits);
#else
        vstore4(as_float4(chunks[i]), 0, values);
        UNROLLED(k, CHUNK) bits[k] = as_uint(mapped(values[k], vectors[k]));
#endif
        store_chunk(stage + i * TEAM * 16, bits);
    }
}

// Each slice's vectors are loaded while the one before is multiplied.
#define START_PROLOGUE(task)                \
    CHUNK_VECTORS(vectors);                 \
    prefetch_vectors(PROLOGUE_ARGUMENTS p); \
    PREPARE_PROLOGUE((task)->first_slice)
#define PREPARE_PROLOGUE(slice) load_vectors(vectors, slice, PROLOGUE_ARGUMENTS p)
#define APPLY_PROLOGUE(stage, slice) map_inputs(stage, slice, vectors, p)
