"""A norm of rows that computes its input as it loads it."""

from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, contiguous
from nnops._core.backend import Problem
from nnops._core.expression import Expr, placeholder
from nnops._core.normalize.problem import Normalize


@frozen
class MappedNormalize(Problem):
    """``norm(expression(*operands))``. The inputs are the operands, any indices, and then the norm's scale and bias.

    Each operand has the axes that count the `rows`, and one along them. The `picked` one is a matrix instead, from
    which int64 indices take the rows, as a `Gather` on a device does.
    """

    norm: Normalize
    expression: Expr
    operands: tuple[Operand, ...]
    rows: Shape
    picked: int | None = None

    @property
    def flops(self) -> int:
        return self.norm.flops

    def parameters(self) -> dict[str, object]:
        return {
            "prologue": self.expression,
            "picks_rows": self.picked is not None or None,
        } | self.norm.parameters()


def unmapped(norm: Normalize) -> MappedNormalize:
    """A norm whose sets lie one after the other, as the map that changes nothing."""
    sets = norm.sets
    x = contiguous((sets.images * sets.groups, sets.rows * sets.width), norm.x_dtype)
    return MappedNormalize(norm.result, norm, placeholder(0, x.dtype), (x,), x.shape[:1])
