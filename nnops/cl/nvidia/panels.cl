// The sizes of `tensor_attention.cl`. A stage has the keys' panels, and then the values'.

#define ROWS (GROUP / 2)
#define PANEL_COLUMNS 64
#define PANEL_BYTES (KEYS * ROW_BYTES)
#define KEY_PANELS ((DEPTH_STEPS + 3) / 4)
#define VALUES_AT (KEY_PANELS * PANEL_BYTES)
#define STAGE_BYTES (VALUES_AT + VALUE_PANELS * PANEL_BYTES)
#define KEY_BLOCKS (KEYS / 8)
#define VALUE_BLOCKS (VALUE_PANELS * 8)
