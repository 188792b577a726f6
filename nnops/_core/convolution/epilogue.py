"""What a convolution does to each sum, after the bias, on its way to memory."""

import functools
import math

from nnops._base.dtypes import DType
from nnops._base.frozen import frozen
from nnops._core.expression import Expr, placeholder
from nnops._core.map.activations import TABLE, Activation, parameter_values

MAX_PARAMETERS = 16  # any further numbers in a fused expression are compiled in


@functools.lru_cache(maxsize=256)  # the costs and the plan of each new shape ask again
def _formula(activation: str, dtype: DType, parameters: range) -> Expr:
    return TABLE[activation].formula(*(placeholder(i, dtype) for i in (0, *parameters)))


@frozen
class Epilogue:
    """An `Activation`, or any expression of floats that the compiler has fused in.

    The inputs of its formula are, in order:

    - the sum;
    - the filter's entry in each of `vectors` more rows of the bias;
    - the residual, if it has any channels: one more operand, with channels last. Those that it lacks are zeros;
    - the parameters. Kernels take them as arguments, so that a new value compiles nothing. None is NaN.
    """

    activation: Activation | Expr | None = None
    constants: tuple[Expr, ...] = ()  # the parameters of an expression. An `Activation` holds its own.
    vectors: int = 0
    residual_channels: int = 0
    # The elements between two of its pixels: positive in a slice of wider images, and negative if one pixel repeats.
    residual_gap: int = 0

    @property
    def has_residual(self) -> bool:
        return self.residual_channels > 0

    @property
    def residual_pixel(self) -> int:
        """From one pixel of the residual to the next."""
        return self.residual_channels + self.residual_gap

    @property
    def operands(self) -> int:
        """How many inputs come before the parameters."""
        return 1 + self.vectors + self.has_residual

    def formula(self, dtype: DType) -> Expr:
        """What a kernel compiles in, for sums of this dtype."""
        if not isinstance(self.activation, Activation):
            return self.activation or placeholder(0, dtype)
        positions = range(self.operands, self.operands + len(self.activation.parameters))
        return _formula(self.activation.name, dtype, positions)

    def parameters(self, dtype: DType) -> tuple[Expr, ...]:
        """The values of the formula's parameters, as constants."""
        if isinstance(self.activation, Activation):
            return parameter_values(self.activation, dtype)
        return self.constants

    def expression(self, dtype: DType) -> Expr:
        """The formula with the parameters filled in."""
        operands = (placeholder(position, dtype) for position in range(self.operands))
        return self.formula(dtype).of(*operands, *self.parameters(dtype))

    def clamp(self, dtype: DType) -> tuple[float, float] | None:
        """Its bounds, if it does no more than add any residual and then clamp. Most networks' layers do just that."""
        node, low, high = self.expression(dtype), -math.inf, math.inf

        def has_bounds(op: str) -> bool:
            return node.op == op and all(
                arg.op == "constant" and not math.isnan(arg.value) for arg in node.args[1:]
            )

        if has_bounds("clip"):
            node, low, high = node.args[0], node.args[1].value, node.args[2].value
        else:
            if has_bounds("minimum"):
                node, high = node.args[0], node.args[1].value
            if has_bounds("maximum"):
                node, low = node.args[0], node.args[1].value
        total, residual = placeholder(0, dtype), placeholder(1, dtype)
        plain = (total + residual, residual + total) if self.has_residual else (total,)
        return (low, high) if not self.vectors and node in plain else None

    @property
    def shown(self) -> Activation | Expr | None:
        """What `explain` prints."""
        return (
            self.expression(self.activation.dtype) if isinstance(self.activation, Expr) else self.activation
        )
