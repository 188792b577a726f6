"""SciPy's `signal` on any device: convolution, filtering, resampling and short-time spectra.

The functions have SciPy's keywords, defaults and result dtypes, and answer in the kind of the signal that they are
given. Design filters with SciPy, and pass their coefficients in.
"""

import typing as _typing
from functools import partial as _partial

from nnops._base.missing import no_such_name as _no_such_name
from nnops.signal import windows
from nnops.signal._convolution import (
    choose_conv_method,
    convolve,
    convolve2d,
    correlate,
    correlate2d,
    correlation_lags,
    fftconvolve,
    oaconvolve,
)
from nnops.signal._recursive import filtfilt, lfilter, lfilter_zi, sosfilt, sosfilt_zi, sosfiltfilt
from nnops.signal._resampling import resample_poly, upfirdn
from nnops.signal._short_time import check_COLA, check_NOLA, istft, stft
from nnops.signal.windows import get_window

__all__ = [
    "check_COLA", "check_NOLA", "choose_conv_method", "convolve", "convolve2d", "correlate", "correlate2d",
    "correlation_lags", "fftconvolve", "filtfilt", "get_window", "istft", "lfilter", "lfilter_zi", "oaconvolve",
    "resample_poly", "sosfilt", "sosfilt_zi", "sosfiltfilt", "stft", "upfirdn", "windows",
]  # fmt: skip

for _name in set(__all__) - {"windows"}:
    globals()[_name].__module__ = __name__  # pickles name this module, so that the private ones can move

if not _typing.TYPE_CHECKING:  # a type checker would take every name to exist
    __getattr__ = _partial(_no_such_name, __name__)
