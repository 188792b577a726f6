"""SciPy's `ndimage` on any device: filters, morphology and measurements for arrays of any number of axes.

The functions have SciPy's keywords, defaults, boundary modes and result dtypes. They answer in the kind of their first
argument.
"""

from functools import partial as _partial

from nnops._base.missing import no_such_name as _no_such_name

__all__: list[str] = []

for _name in __all__:
    globals()[_name].__module__ = __name__  # pickles name this module, so that the private ones can move

__getattr__ = _partial(_no_such_name, __name__)
