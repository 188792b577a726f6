"""The part of an LSTM that must go step by step. The inputs' share of each gate is one product, made before."""

from collections.abc import Sequence

from nnops._base.frozen import frozen
from nnops._base.operand import Operand, contiguous, require_indexable
from nnops._core.backend import Problem
from nnops._core.expression import Expr, apply, placeholder
from nnops._core.map.activations import TABLE

GATES = 4  # input, forget, cell and output


@frozen
class Recurrence(Problem):
    """The result is (steps + 2, batch, directions, hidden): each step's output, the last one, and the last cell.

    The inputs are the gates (steps, batch, directions, GATES, hidden), the weights (directions, GATES * hidden,
    hidden), the first output and cell (directions, batch, hidden), and with `has_lengths` each sequence's length.
    All are contiguous. Past its length, a sequence's outputs are zero.
    """

    weights: Operand
    first_reversed: int  # the directions from this one on run backwards
    cell_clip: float
    has_lengths: bool

    def sizes(self) -> dict[str, int]:
        slots, batch, directions, hidden = self.result.shape
        sizes = dict(steps=slots - 2, batch=batch, directions=directions, hidden=hidden)
        return sizes | dict(first_reversed=self.first_reversed, has_lengths=self.has_lengths)

    @property
    def flops(self) -> int:
        sizes = self.sizes()
        return 2 * sizes["steps"] * sizes["batch"] * self.weights.size

    def parameters(self) -> dict[str, object]:
        return {key: value for key, value in self.sizes().items() if key in ("steps", "directions", "hidden")}

    def new_cell(self) -> Expr:
        entry, forget, candidate, cell, bound = (placeholder(i, self.result.dtype) for i in range(5))
        sigmoid = TABLE["sigmoid"].formula
        return TABLE["clip"].formula(
            sigmoid(forget) * cell + sigmoid(entry) * apply("tanh", candidate), -bound, bound
        )

    def new_output(self) -> Expr:
        gate, cell = (placeholder(i, self.result.dtype) for i in range(2))
        return TABLE["sigmoid"].formula(gate) * apply("tanh", cell)


def recurrence(operands: Sequence[Operand], first_reversed: int, cell_clip: float) -> Recurrence:
    gates, weights, _, _, *lengths = operands
    (steps, batch, _), (directions, _, hidden) = gates.shape, weights.shape
    result = contiguous((steps + 2, batch, directions, hidden), gates.dtype)
    require_indexable(result=result.shape)
    return Recurrence(result, weights, first_reversed, cell_clip, bool(lengths))
