"""SciPy's `ndimage` on any device: filters, morphology and measurements for arrays of any number of axes.

The functions have SciPy's keywords, defaults, boundary modes and result dtypes. They answer in the kind of their first
argument.
"""

import typing as _typing
from functools import partial as _partial

from nnops._base.missing import no_such_name as _no_such_name
from nnops.ndimage._binary import (
    binary_closing,
    binary_dilation,
    binary_erosion,
    binary_fill_holes,
    binary_hit_or_miss,
    binary_opening,
    binary_propagation,
    iterate_structure,
)
from nnops.ndimage._correlation import (
    convolve,
    convolve1d,
    correlate,
    correlate1d,
    uniform_filter,
    uniform_filter1d,
)
from nnops.ndimage._derivatives import (
    gaussian_filter,
    gaussian_filter1d,
    gaussian_gradient_magnitude,
    gaussian_laplace,
    generic_gradient_magnitude,
    generic_laplace,
    laplace,
    prewitt,
    sobel,
)
from nnops.ndimage._grey import (
    black_tophat,
    grey_closing,
    grey_dilation,
    grey_erosion,
    grey_opening,
    morphological_gradient,
    morphological_laplace,
    white_tophat,
)
from nnops.ndimage._interpolation import (
    affine_transform,
    geometric_transform,
    map_coordinates,
    rotate,
    shift,
    spline_filter,
    spline_filter1d,
    zoom,
)
from nnops.ndimage._labelling import distance_transform_edt, generate_binary_structure, label
from nnops.ndimage._measurements import (
    center_of_mass,
    extrema,
    find_objects,
    histogram,
    labeled_comprehension,
    maximum,
    maximum_position,
    mean,
    median,
    minimum,
    minimum_position,
    standard_deviation,
    sum,
    sum_labels,
    value_indices,
    variance,
)
from nnops.ndimage._order import (
    maximum_filter,
    maximum_filter1d,
    median_filter,
    minimum_filter,
    minimum_filter1d,
    percentile_filter,
    rank_filter,
)

__all__ = [
    "affine_transform", "binary_closing", "binary_dilation", "binary_erosion", "binary_fill_holes",
    "binary_hit_or_miss", "binary_opening", "binary_propagation", "black_tophat", "center_of_mass", "convolve",
    "convolve1d", "correlate", "correlate1d", "distance_transform_edt", "extrema", "find_objects",
    "gaussian_filter", "gaussian_filter1d", "gaussian_gradient_magnitude", "gaussian_laplace",
    "generate_binary_structure", "generic_gradient_magnitude", "generic_laplace", "geometric_transform",
    "grey_closing", "grey_dilation", "grey_erosion", "grey_opening", "histogram", "iterate_structure", "label",
    "labeled_comprehension", "laplace", "map_coordinates", "maximum", "maximum_filter", "maximum_filter1d",
    "maximum_position", "mean", "median", "median_filter", "minimum", "minimum_filter", "minimum_filter1d",
    "minimum_position", "morphological_gradient", "morphological_laplace", "percentile_filter", "prewitt",
    "rank_filter", "rotate", "shift", "sobel", "spline_filter", "spline_filter1d", "standard_deviation", "sum",
    "sum_labels", "uniform_filter", "uniform_filter1d", "value_indices", "variance", "white_tophat", "zoom",
]  # fmt: skip

for _name in __all__:
    globals()[_name].__module__ = __name__  # pickles name this module, so that the private ones can move

if not _typing.TYPE_CHECKING:  # a type checker would take every name to exist
    __getattr__ = _partial(_no_such_name, __name__)
