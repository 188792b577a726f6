"""Guards against the names and sizes that a file may hold."""

import reprlib
from collections.abc import Sequence

from nnops._base.arguments import MAX_RANK
from nnops._base.errors import ShapeError
from nnops._base.operand import require_indexable

_brief = reprlib.Repr()
_brief.maxstring = 120
quoted = _brief.repr  # for a message: a name may be of any length, and hold control characters


def require_sane(what: str, shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{what} has {len(shape)} axes, over the limit of {MAX_RANK}")
    if min(shape, default=0) < 0:
        raise ShapeError(f"{what} has the negative shape {tuple(shape)}")
    require_indexable(**{what: tuple(shape)})
