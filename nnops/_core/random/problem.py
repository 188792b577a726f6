"""Random numbers by Philox 4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3", 2011).

Philox scrambles a counter of four 32-bit words, under a key of two, into a block of four random words. A kernel
counts the first word up from block to block, so no number depends on which thread or device makes it.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from nnops._base.dtypes import DType, uint32
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, ceil_div, contiguous, require_indexable
from nnops._core.backend import Problem
from nnops._core.expression import Expr, placeholder

WORDS = 4  # of a block
ROUNDS = 10
MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
MAX_ATTEMPTS = 256  # it only bounds the loop: the chance of needing so many is below 1e-100

# From a block's words, the result's dtype and any parameter, to the numbers that the block gives.
Distribution: TypeAlias = Callable[..., Sequence[Expr]]


@frozen
class Draw(Problem):
    """The first input is the first block's counter, and then the key. Each block gives one number for each formula.

    A distribution with a `parameter` has one formula, which may reject a block by giving a negative number. The
    next attempt counts the counter's second word up. The parameter is contiguous, or one number for all.
    """

    name: str
    formulas: tuple[Expr, ...]  # of the block's words, and then the parameter
    parameter: Operand | None

    @property
    def blocks(self) -> int:
        return ceil_div(self.result.size, len(self.formulas))

    @property
    def parameter_step(self) -> int:
        return int(self.parameter is not None and self.parameter.size > 1)

    def parameters(self) -> dict[str, object]:
        return {"distribution": self.name}


def draw(operands: Sequence[Operand], distribution: Distribution, shape: Shape, dtype: DType) -> Draw:
    require_indexable(result=shape)
    _, *given = operands
    words = [placeholder(position, uint32) for position in range(WORDS)]
    formulas = distribution(words, dtype, *(placeholder(WORDS, x.dtype) for x in given))
    return Draw(contiguous(shape, dtype), distribution.__name__, tuple(formulas), given[0] if given else None)
