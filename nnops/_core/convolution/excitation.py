"""Squeeze-and-excite: two small layers turn the channels' means into a gate for each channel of each image."""

from nnops._base.frozen import frozen
from nnops._core.backend import Problem
from nnops._core.expression import Expr


@frozen
class Excitation(Problem):
    """``expression(gate(activation(scale * x.sum(pixels) @ w1.T + b1) @ w2 + b2), *arrays)``.

    The result, x and the arrays are contiguous (images, pixels, channels). The inputs are x; w1 and w2 as one
    (2, hidden, channels) array of the same dtype; b1 and b2 as one float32 vector; and the arrays.
    """

    hidden: int
    scale: float
    activation: Expr
    gate: Expr
    expression: Expr
    arrays: int

    @property
    def flops(self) -> int:
        images, pixels, channels = self.result.shape
        return images * channels * (2 * pixels + 4 * self.hidden)

    def parameters(self) -> dict[str, object]:
        return dict(
            hidden=self.hidden, activation=self.activation, gate=self.gate, expression=self.expression
        )
