// Fills an indirection table of shape (tiles, taps, TILE_PIXELS) with positions in the input.

KERNEL fill_table(__global int *table, const Sizes p) {
    const uint tile = get_global_id(0) / TILE_PIXELS, slot = get_global_id(0) % TILE_PIXELS;
    if (tile >= p.tiles) return;
    const Point origin = window_origin((p.first_tile + tile) * TILE_PIXELS + slot, p);
    table += p.table_offset + (size_t)tile * p.taps * TILE_PIXELS + slot;
    for (int tap = 0; tap < p.taps; tap++, table += TILE_PIXELS) {
        const Point offset = tap_offset(tap, p);
        *table = is_inside(origin, offset, p) ? (int)(origin.position + offset.position) : PADDING;
    }
}
