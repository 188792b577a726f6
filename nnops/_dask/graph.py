"""The Dask graph of one call: a task for each chunk of the result, and one for each halo that it reads."""

import contextlib
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import normalize_token, tokenize

from nnops._api.array import Array
from nnops._api.creation import empty
from nnops._base.array_like import ArrayLike
from nnops._base.errors import LimitError, operator_name
from nnops._base.nesting import map_leaves
from nnops._base.operand import Shape
from nnops._dask.pieces import Chunk, Chunks, Piece, as_chunk, assemble, halo, select
from nnops._interop.lazy import dask_array_in
from nnops._ops.introspection import infer
from nnops._ops.layers import _Layer
from nnops._ops.spec import ArraySpec, chunk_spec
from nnops._runtime.devices import CPU


@dataclass(frozen=True)
class _Slot:
    """Marks where an array goes among a job's arguments: the block of x, or another operand."""

    index: int = -1  # of the operand, or -1 for the block


@dataclass(frozen=True)
class _Trimmed:
    """A function of a block with a halo, whose result is cut back to the part that is `kept` of each axis."""

    function: Callable[..., Any]

    @property
    def __name__(self) -> str:
        return self.function.__name__

    def __call__(self, *, kept: Sequence[tuple[int, int]], **keywords: Any) -> Any:
        return self.function(**keywords)[(*itertools.starmap(slice, kept), ...)]


@dataclass(frozen=True)
class Job:
    """A call with `_Slot`s in place of its arrays, which each task fills in.

    `varying` names the keyword, if any, that receives the `option` of each of the block's pieces.
    """

    function: Callable[..., Any]
    args: tuple[Any, ...] = (_Slot(),)
    keywords: Mapping[str, Any] = field(default_factory=dict)
    varying: str | None = None
    may_write: bool = False  # if the call may write to its arguments, it gets copies: chunks are shared

    def with_keywords(self, **keywords: Any) -> "Job":
        return replace(self, keywords={**self.keywords, **keywords})

    def trimmed(self) -> "Job":
        """For blocks with a halo. Each piece's `option` is the start and the stop of what is kept of its result."""
        return replace(self, function=_Trimmed(self.function), varying="kept")

    def __call__(self, options: tuple[Any, ...], block: ArrayLike, *operands: ArrayLike) -> Any:
        arrays = *operands, block
        args, keywords = map_leaves(
            lambda value: arrays[value.index] if type(value) is _Slot else value, (self.args, self.keywords)
        )
        return self.function(*args, **keywords, **{self.varying: options} if self.varying else {})


@dataclass(frozen=True)
class LazyCall:
    """A call on the Dask array `x`. Every task gets the other `operands` whole."""

    x: Any
    job: Job
    operands: tuple[ArrayLike, ...] = ()

    @classmethod
    def of(cls, x: Any, function: Callable[..., Any], args: Any, keywords: Any) -> "LazyCall":
        operands: list[ArrayLike] = []
        pending = [x]

        def to_slot(value: Any) -> Any:
            if pending and value is x:
                pending.clear()
                return _Slot()
            if (lazy := dask_array_in(value)) is not None:
                operands.append(_with_known_chunks(lazy))
            elif type(value) is Array or isinstance(value, np.ndarray) or hasattr(value, "__dlpack__"):
                operands.append(as_chunk(value).copy())  # so that a later change to it changes no result
            else:
                return value
            return _Slot(len(operands) - 1)

        job = Job(function, *map_leaves(to_slot, (tuple(args), dict(keywords))))
        return cls(_with_known_chunks(dask_array_in(x)), job, tuple(operands))

    def given(self) -> dict[str, Any]:
        """The job's keywords, with the operands back in their places."""
        return {
            key: self.operands[value.index] if type(value) is _Slot and value.index >= 0 else value
            for key, value in self.job.keywords.items()
        }

    def chunks(self, axis: int) -> Chunks:
        return Chunks(self.x.chunks[axis])

    def infer(self, shape: Shape, options: tuple[Any, ...] = ()) -> Any:
        return infer(self.job, options, chunk_spec(self.x, shape), *self.operands)

    def check(self) -> None:
        """Raise what the call would raise in memory. If x is too large for that, `build` checks its blocks."""
        with contextlib.suppress(LimitError):
            self.infer(self.x.shape)

    def joining(self, axes: Collection[int]) -> "LazyCall":
        """The same call with one chunk along each of `axes`. If chunks get too large, the other axes are cut finer."""
        x = self.x.rechunk(dict.fromkeys(axes, -1))
        limit = max(dask.utils.parse_bytes(dask.config.get("array.chunk-size")), _chunk_bytes(self.x))
        if _chunk_bytes(x) > limit and len(axes) < x.ndim:
            x = self.x.rechunk(
                [-1 if axis in axes else "auto" for axis in range(x.ndim)], block_size_limit=limit
            )
        return replace(self, x=x)

    def build(self, whole: Collection[int], cuts: Mapping[int, Sequence[Piece]] | None = None) -> Any:
        """The resulting Dask array. The axes `whole` are read in one piece, and those in `cuts` in the given pieces."""
        axes = [self.chunks(axis).each() for axis in range(self.x.ndim)]
        for axis in whole:
            axes[axis] = [self.chunks(axis).stretch(0, self.x.shape[axis], None)]
        for axis, pieces in (cuts or {}).items():
            axes[axis] = list(pieces)
        longest = [max(pieces, key=lambda piece: piece.length) for pieces in axes]
        for block in ([pieces[0] for pieces in axes], [pieces[-1] for pieces in axes], longest):
            specs = self.infer(tuple(piece.length for piece in block), _options(block))
        return self.graph(axes, specs)

    def graph(self, axes: Sequence[Sequence[Piece]], specs: Any) -> Any:
        """Make the tasks. `specs` describes the results of any one block."""
        label = operator_name(self.job.function, self.job.args)
        name = f"{label}-{tokenize(self.x.name, self.job, [_key(v) for v in self.operands], axes)}"
        tasks: dict[Any, Any] = {}
        lazy, x_name = [self.x], _chunks_name(self.x)

        def shared(value: Any) -> Any:
            if isinstance(value, da.Array):
                lazy.append(value.rechunk(-1))
                return TaskRef((_chunks_name(lazy[-1]), *[0] * value.ndim))
            key = _key(value)
            tasks[key] = DataNode(key, value)
            return TaskRef(key)

        job, *operands = map(shared, (self.job, *self.operands))
        for index in itertools.product(*(range(len(pieces)) for pieces in axes)):
            block = [pieces[i] for pieces, i in zip(axes, index, strict=True)]
            source = _block(self.x, x_name, block, f"halo-{name}", index, tasks)
            tasks[name, *index] = Task((name, *index), _run, job, _options(block), source, *operands)
        return _results(HighLevelGraph.from_collections(name, tasks, lazy), name, axes, specs, self.x._meta)


def _run(job: Job, options: tuple[Any, ...], *arrays: ArrayLike) -> Any:
    return job(options, *(chunk.copy() if job.may_write else chunk for chunk in map(as_chunk, arrays)))


def _key(value: Any) -> str:
    if isinstance(value, da.Array):
        return str(value.name)
    content = (np.asarray(value), str(value.device)) if type(value) is Array else value
    return f"constant-{tokenize(content)}"


def _layer_token(layer: _Layer) -> object:
    """By its state. The bytes of its pickle also depend on which equal strings happen to be one object."""
    return normalize_token((type(layer), layer.__getstate__()))


normalize_token.register(_Layer, _layer_token)


def _with_known_chunks(x: Any) -> Any:
    if any(map(math.isnan, x.shape)):
        raise ValueError(f"a Dask array has unknown sizes {x.shape}. Call its compute_chunk_sizes() first.")
    return x.rechunk(tuple(tuple(filter(None, sizes)) or (0,) for sizes in x.chunks))


def _chunk_bytes(x: Any) -> int:
    return int(math.prod(map(max, x.chunks)) * x.dtype.itemsize)


def _options(block: Sequence[Piece]) -> tuple[Any, ...]:
    return tuple(piece.option for piece in block if piece.option is not None)


def _block(
    x: Any, x_name: str, block: Sequence[Piece], name: str, index: Shape, tasks: dict[Any, Any]
) -> Any:
    """The nested task that assembles one block.

    A small part of a neighbouring chunk is cut out by a task of its own, so that only the part is sent between
    workers.
    """
    targets, sources = [], []
    for number, parts in enumerate(itertools.product(*(piece.parts for piece in block))):
        source: Any = TaskRef((x_name, *(part.chunk for part in parts)))
        selectors = tuple(part.selector for part in parts)
        everything = tuple(range(sizes[part.chunk]) for sizes, part in zip(x.chunks, parts, strict=True))
        if 2 * math.prod(map(len, selectors)) < math.prod(map(len, everything)):
            key = name, *index, number
            tasks[key], source = Task(key, halo, source, selectors), TaskRef(key)
        elif selectors != everything:
            source = Task(None, select, source, selectors)
        targets.append(tuple(part.target for part in parts))
        sources.append(source)
    return Task(None, assemble, tuple(piece.length for piece in block), tuple(targets), *sources)


def _leaves(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves


def _leaf(value: Any, number: int) -> Any:
    return _leaves(value)[number]


def _chunks_name(x: Any) -> str:
    """The name in the keys of its chunks. With query planning, that isn't always `x.name`."""
    return str(next(flatten(x.__dask_keys__()))[0])


def _from_graph(graph: Any, name: str, chunks: Sequence[tuple[Any, ...]], meta: ArrayLike) -> Any:
    if not hasattr(da.Array, "expr"):
        return da.Array(graph, name, chunks, meta=meta)
    # With query planning an array is an expression, and Dask has no public way to make one from a graph.
    from dask.array._array_expr._io import FromGraph

    keys = list(itertools.product([name], *(range(len(sizes)) for sizes in chunks)))
    # The name is a hash of the call already, so Dask needn't hash the graph and the data in it.
    return da.Array(
        FromGraph(
            dict(graph), meta, tuple(chunks), keys, name.partition("-")[0], _determ_token=tokenize(name)
        )
    )


def _results(graph: Any, name: str, axes: Sequence[Sequence[Piece]], specs: Any, like: ArrayLike) -> Any:
    """A Dask array for each of the specs. Only a call in one block may change the number of axes."""
    numbers = itertools.count()

    def array(spec: Any) -> Any:
        number = next(numbers)
        if not isinstance(spec, ArraySpec):
            return spec
        shape = [math.nan if n is None else n for n in spec.shape]
        chunks: list[tuple[Any, ...]] = [(n,) for n in shape]
        for axis, pieces in enumerate(axes):
            if len(pieces) > 1:
                chunks[axis] = tuple(piece.out for piece in pieces)
        meta: Chunk = np.empty((0,) * spec.ndim, spec.dtype)
        if type(like) is Array or spec.device is not CPU:
            meta = empty(meta.shape, dtype=spec.dtype, device=spec.device)
        if spec is specs and spec.ndim == len(axes):
            return _from_graph(graph, name, chunks, meta)
        own, grids = f"{name}-{number}", ([range(len(row)) for row in rows] for rows in (chunks, axes))
        tasks = {
            (own, *index): Task((own, *index), _leaf, TaskRef((name, *source)), number)
            for index, source in zip(*(itertools.product(*grid) for grid in grids), strict=True)
        }
        layers = HighLevelGraph({**graph.layers, own: tasks}, {**graph.dependencies, own: {name}})
        return _from_graph(layers, own, chunks, meta)

    return map_leaves(array, specs)
