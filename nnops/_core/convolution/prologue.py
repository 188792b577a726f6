"""A pointwise layer that computes a map of its input, or regroups it, as it loads it."""

from nnops._base.frozen import frozen
from nnops._base.operand import Operand
from nnops._core.backend import Problem
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.regrouping import Regrouping
from nnops._core.expression import Expr


@frozen
class AfterPrologue(Problem):
    """The inputs are those of the prologue, and then any residual of the layer."""

    layer: Convolution

    @property
    def layers(self) -> list[Convolution]:
        return [self.layer]

    @property
    def flops(self) -> int:
        return self.layer.flops


@frozen
class WithPrologue(AfterPrologue):
    """``layer(expression(*operands))``."""

    expression: Expr
    operands: tuple[Operand, ...]  # (images, pixels, channels). Each one's channels are adjacent, or all one.

    def parameters(self) -> dict[str, object]:
        return {"prologue": self.expression} | self.layer.parameters()


@frozen
class WithRegrouping(AfterPrologue):
    """``layer(regrouping(*inputs))``."""

    regrouping: Regrouping

    def parameters(self) -> dict[str, object]:
        return self.regrouping.parameters() | self.layer.parameters()
