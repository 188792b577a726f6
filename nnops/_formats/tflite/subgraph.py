"""A TFLite model's subgraphs as plain data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from nnops._base.dtypes import DType
from nnops._base.operand import Shape
from nnops._base.tensor import HostArray
from nnops._core.quantization import Quantization


class Tensor(NamedTuple):
    name: str
    shape: Shape
    symbolic: tuple[int, ...]  # the axes that may take other sizes than those in `shape`
    dtype: DType
    quant: Quantization | None
    values: HostArray | None  # of a constant; dense, whatever the file holds
    is_state: bool
    # The scale and the zero point of int32, which no `Quantization` takes.
    int32_steps: tuple[float, int] | None


class Operator(NamedTuple):
    name: str
    inputs: tuple[int | None, ...]  # None for an optional one that is left out
    outputs: tuple[int, ...]
    options: dict[str, Any]
    subgraphs: Mapping[str, "Subgraph"] = {}  # by the option that names each


class Subgraph(NamedTuple):
    tensors: dict[int, Tensor]  # those that nnops can't hold are missing
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    unsupported: list[str]


class Signature(NamedTuple):
    """Names for a subgraph's tensors."""

    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class Allowance:
    """The bytes that a file may expand to. A small one can declare anything, and can point at one table many times."""

    def __init__(self, limit: int) -> None:
        self.limit, self.spent = limit, 0

    def spend(self, size: int) -> None:
        if self.spent + size > self.limit:
            raise ValueError(
                f"it declares {self.spent + size:,} bytes, over the limit of {self.limit:,} for a file of its size"
            )
        self.spent += size
