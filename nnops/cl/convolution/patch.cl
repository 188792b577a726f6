// A patch is one work-item's PATCH_ROWS x PATCH_COLUMNS outputs. In a dilated layer they can lie a gap apart, so that
// their windows still share inputs.

typedef struct { uint pixel, row, column; Point origin; } Patch;  // of its first output

INLINE uint patch_start(uint index, uint size, Divisor gap) {
    const uint phase = split_off(&index, gap);
    return index * size * gap.value + phase;
}

INLINE Patch patch_at(uint index, uint group, const Sizes p) {
    const uint column = patch_start(split_off(&index, p.patches_across), PATCH_COLUMNS, p.column_gap);
    const uint row = patch_start(split_off(&index, p.patches_down), PATCH_ROWS, p.row_gap);
    const uint pixel = (index * p.rows_out + row) * p.columns_out + column;
    return (Patch){pixel, row, column, input_origin(pixel, group, p)};
}

// The offset of the input that lies `down` and `across` from `corner`, in the grid of inputs that a patch reads.
INLINE Point stepped(Point corner, uint down, uint across, const Sizes p) {
    corner.row += down * p.row_step, corner.column += across * p.column_step;
    corner.position += down * p.row_step * p.x_row + across * p.column_step * p.x_column;
    return corner;
}

INLINE bool has_output(Patch patch, uint i, uint j, const Sizes p) {
    return (i * p.row_gap.value < p.rows_out - patch.row) & (j * p.column_gap.value < p.columns_out - patch.column);
}

INLINE uint output_pixel(Patch patch, uint i, uint j, const Sizes p) {
    return patch.pixel + i * p.row_gap.value * p.columns_out + j * p.column_gap.value;
}

// The inputs of four neighbouring filters, from `first` of `total`. Filter f reads channel f / p.multiplier.
INLINE sum4 load_channels(__global const x_t *x, Patch patch, Point offset, uint first, uint total, const Sizes p) {
    const bool inside = is_inside(patch.origin, offset, p);
    const uint at = patch.origin.position + offset.position;
#if X_QUADS
    return load_x_quad(inside, at + first);
#else
    sum_t quad[4];
    UNROLLED(i, 4) quad[i] = load_x(inside, at + quotient(min(first + i, total - 1), p.multiplier) * p.x_channel);
    return vload4(0, quad);
#endif
}
