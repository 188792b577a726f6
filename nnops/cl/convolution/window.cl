// Where a convolution's windows lie in its input. Positions are unsigned so that they may wrap in the padding.

#define PADDING INT_MIN  // in an indirection table

typedef struct { uint row, column, position, slice; } Point;  // only IS_3D has slices

// The first tap of an output's window, or of the last output's if `pixel` is past the end.
INLINE Point window_origin(uint pixel, const Sizes p) {
    uint image = min(pixel, (uint)p.pixels - 1);
    const uint column = split_off(&image, p.width) * p.columns_stride - p.columns_before;
    const uint row = split_off(&image, p.height) * p.rows_stride - p.rows_before;
    const uint slice = IS_3D ? split_off(&image, p.thickness) * p.slices_stride - p.slices_before : 0;
    return (Point){row, column, image * p.x_image + slice * p.x_slice + row * p.x_row + column * p.x_column, slice};
}

// From a window's first tap to another.
INLINE Point tap_offset(uint tap, const Sizes p) {
    const uint column = split_off(&tap, p.kernel_width) * p.columns_dilation;
    const uint row = (IS_3D ? split_off(&tap, p.kernel_height) : tap) * p.rows_dilation;
    const uint slice = IS_3D ? tap * p.slices_dilation : 0;
    return (Point){row, column, slice * p.x_slice + row * p.x_row + column * p.x_column, slice};
}

INLINE bool is_inside(Point origin, Point offset, const Sizes p) {
    return (origin.row + offset.row < (uint)p.rows_size) & (origin.column + offset.column < (uint)p.columns_size)
        & (!IS_3D || origin.slice + offset.slice < (uint)p.slices_size);
}
