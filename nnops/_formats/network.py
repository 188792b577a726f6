"""What a reader makes of a file."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from nnops._graph.operators.executor import ExecutableCache
from nnops._graph.operators.graph import Graph
from nnops._ops.spec import ArraySpec


class Network(NamedTuple):
    inputs: dict[str, ArraySpec]
    outputs: dict[str, ArraySpec]
    graph: Graph
    serialized: Callable[[], bytes]  # a file that needs no other
    has_other_files: bool = False  # whether it has external data
    aliases: Mapping[str, str] = {}  # other names for its inputs
    executable: ExecutableCache | None = None
