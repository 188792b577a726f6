"""The rows of the tables that the filters' plans make and their kernels read."""

import numpy as np

VECTORS = 4  # that a kernel takes at a time, so it may run over the end of a row by as many

# An array's axis, cut into `tiles` of `tile` elements, or `padded` with their halo. `stride` is the array's and `pitch`
# the padded tile's. `margins` is where its part of that table starts.
AXIS = np.dtype(
    [(name, np.int64) for name in ("size", "before", "tiles", "tile", "padded", "stride", "pitch", "margins")]
)

# `length` totals of the taps from `first` to `end`, stored at `to`. Only a window's last stage has a `divisor`.
# If it has a `run`, it instead combines so many taps that are `step` apart, by running totals.
STAGE = np.dtype(
    [(name, np.int64) for name in ("to", "length", "first", "end", "run", "step")]
    + [(name, np.float64) for name in ("pairing", "divisor", "tolerance")]
)

# A comparator of a sorting network: where its two inputs are, and where the lower and the higher one go.
COMPARATOR = np.dtype([(name, np.int64) for name in ("a", "b", "low", "high")])
NOWHERE = -1  # for a result that nothing reads

BYTE_VALUES = 256
