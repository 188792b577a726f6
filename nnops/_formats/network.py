"""What a reader makes of a file."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnops._base.array_like import ArrayLike
from nnops._ops.spec import ArraySpec


class Network(NamedTuple):
    inputs: dict[str, ArraySpec]
    outputs: dict[str, ArraySpec]
    forward: Callable[..., Sequence[ArrayLike]]  # nnops calls on the inputs, in their order and on the device
    serialized: Callable[[], bytes]  # a file that needs no other
