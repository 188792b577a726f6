"""Maps from bytes to bytes, such as quantized activations, which a table of their 256 results can stand for.

Three places fill one, each from what it has at hand. `_graph/operators/tables.py` runs a model's nodes, whatever the
sizes. `_lowering/quantized.py` evaluates a traced map, so that a layer can take the table over. `cpu/map/table.py`
evaluates the formula of a plain call, whose scalars are known only then.
"""

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.tensor import HostArray
from nnops._core.expression import Expr

ENTRIES = 256
MIN_EFFORT = 16  # a shorter formula is as fast as the look-up


def is_byte(dtype: DType | None) -> bool:
    return dtype is not None and dtype.kind in "iu" and dtype.itemsize == 1


def every_byte(dtype: DType) -> HostArray:
    """In the order of a table's entries."""
    return np.frombuffer(bytes(range(ENTRIES)), dtype)


def looked_up(x: Expr, table: HostArray) -> Expr:
    """Only the CPU computes this, and never within a longer kernel."""
    return Expr("look_up", table.dtype, (x,), table.tobytes())
