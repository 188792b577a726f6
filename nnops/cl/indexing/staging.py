"""For kernels that read dense arrays only."""

from collections.abc import Callable

from nnops._base.operand import Operand
from nnops._base.tensor import Strided
from nnops._core.copy.problem import padded
from nnops.cl.driver.context import Context
from nnops.cl.map.plan import CopyPlan


def densifier(context: Context, x: Operand) -> Callable[[Strided], Strided]:
    """The function from a tensor of this layout to its elements in C order. It copies only if it has to."""
    return (lambda tensor: tensor) if x.is_contiguous else CopyPlan(context, padded(x))
