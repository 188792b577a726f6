"""Fourier transforms, by NumPy."""

from nnops._core.backend import Algorithm, Algorithms
from nnops._core.fourier.problem import Fourier
from nnops.cpu.indexing.routines import RoutinePlan

ALGORITHMS: Algorithms = {Fourier: [Algorithm("numpy", RoutinePlan)]}
