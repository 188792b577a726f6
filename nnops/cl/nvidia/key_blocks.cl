// A stage of `tensor_attention.cl`: each key's chunks are followed by its value's. Narrow ones share a panel.

#define KEY_CHUNKS (2 * DEPTH_STEPS)
#define VALUE_CHUNKS (2 * VALUE_STEPS)
#define FIRST_VALUE_CHUNK (KEY_CHUNKS <= 4 && VALUE_CHUNKS <= 4 ? 4 : CEILING(KEY_CHUNKS, 8) * 8)
#define PART_BYTES (CEILING(FIRST_VALUE_CHUNK + VALUE_CHUNKS, 8) * KEYS * ROW_BYTES)
#define STAGE_BYTES (PARTS * PART_BYTES)
#define STAGE(stream, slot) ((stream)->stages + (slot) * STAGE_BYTES)
#define KEY_PANELS ((Panels){0, KEYS, 0, KEY_CHUNKS, PART_BYTES})
#define VALUE_PANELS ((Panels){0, KEYS, FIRST_VALUE_CHUNK, VALUE_CHUNKS, PART_BYTES})
