"""NumPy's names that the array API standard lacks, with NumPy's signatures, in one module for each topic.

Each is a short composition of the standard's functions and our primitives, so it runs on every device and can be
traced. ``import nnops`` leaves this package until one of its names is asked for.
"""

# ruff: noqa: F403
from nnops._numpy.bits import *
from nnops._numpy.borrowed import *
from nnops._numpy.calculus import *
from nnops._numpy.creation import *
from nnops._numpy.einstein import *
from nnops._numpy.elementwise import *
from nnops._numpy.functional import *
from nnops._numpy.grids import *
from nnops._numpy.histograms import *
from nnops._numpy.indexing import *
from nnops._numpy.joining import *
from nnops._numpy.nan_reductions import *
from nnops._numpy.ordering import *
from nnops._numpy.polynomials import *
from nnops._numpy.products import *
from nnops._numpy.quantiles import *
from nnops._numpy.queries import *
from nnops._numpy.shapes import *
from nnops._numpy.statistics import *
from nnops._numpy.views import reinterpreted as reinterpreted
