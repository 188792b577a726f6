"""`Array`, and the functions of the array API standard: one module per chapter."""

# First, because its methods call the chapters, which need the class.
from nnops._api import array as array
