"""Polyphase transposed convolution, on any backend: it runs that backend's own convolutions and copies.

`transposed.split` cuts the problem into pieces. Each is an ordinary convolution that yields some phases of the result.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

from nnops._base.operand import MAX_ELEMENTS
from nnops._core.backend import Algorithm, Algorithms, Backend, Native, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.transposed import Piece, Transposed, split
from nnops._core.copy.problem import Copy


class Config(NamedTuple):
    merges: bool  # whether phases that the padding cuts differently share a convolution
    tiles: tuple[Any, ...]  # one for each piece

    def __str__(self) -> str:
        tiles = " and ".join(dict.fromkeys(map(str, self.tiles)))
        return f"{tiles or 'none'}, in {len(self.tiles)} {'merged ' * self.merges}passes"


class _Copier:
    """A planned `Copy`, called with the source and, optionally, the target. With no problem it returns the source."""

    def __init__(self, backend: Backend, problem: Copy | None) -> None:
        self._allocate = None if problem is None else backend.allocator(problem.result)
        self._plan = (
            backend.algorithms[Copy][0].plan(problem, None) if problem and problem.result.size else None
        )

    def kernels(self) -> Iterable[Any]:
        return () if self._plan is None else self._plan.kernels()

    def __call__(self, x: Native, out: Native = None) -> Native:
        if self._allocate is None:
            return x
        out = self._allocate() if out is None else out
        if self._plan is not None:
            self._plan.run(out, x)
        return out


class _PiecePlan:
    def __init__(self, backend: Backend, piece: Piece, algorithm: Algorithm[Convolution], tile: Any) -> None:
        plan = algorithm.plan(piece.problem, tile)
        assert isinstance(plan, WeightedPlan)
        self.plan, self.packing = plan, repr((piece.w, plan.packing))
        self._x, *self._weights = (_Copier(backend, copy) for copy in (piece.x, piece.w, piece.bias))
        self._scatter = _Copier(backend, piece.scatter) if piece.scatter else None
        self._allocate = backend.allocator(piece.problem.result)
        self.workspace = plan.workspace + (piece.x.result.nbytes if piece.x else 0)
        self.workspace += piece.problem.result.nbytes if piece.scatter else 0

    def kernels(self) -> Iterable[Any]:
        parts = self.plan, self._x, *self._weights, self._scatter
        return [kernel for part in parts if part for kernel in part.kernels()]

    def pack(self, *weights: Native) -> tuple[Native, ...]:
        return self.plan.pack(*(copy(part) for copy, part in zip(self._weights, weights, strict=False)))

    def run_packed(self, out: Native, x: Native, packed: tuple[Native, ...]) -> None:
        result = out if self._scatter is None else self._allocate()
        self.plan.run_packed(result, self._x(x), packed)
        if self._scatter is not None:
            self._scatter(result, out)


class PolyphasePlan(WeightedPlan):
    def __init__(
        self, backend: Backend, algorithm: Algorithm[Convolution], problem: Transposed, config: Config
    ) -> None:
        stage, background, pieces = split(problem, config.merges)
        self._stage = _Copier(backend, stage)
        self._pieces = [
            _PiecePlan(backend, piece, algorithm, tile)
            for piece, tile in zip(pieces, config.tiles, strict=True)
        ]
        if background is not None:
            general = next(a for a in backend.algorithms[Convolution] if a.name == "indirect")
            self._pieces.insert(
                0, _PiecePlan(backend, background, general, general.best_config(background.problem))
            )
        self.packing = " ".join(piece.packing for piece in self._pieces)
        self.resident = sum(piece.plan.resident for piece in self._pieces)
        self.workspace = self.resident + max(piece.workspace - piece.plan.resident for piece in self._pieces)
        self.workspace += stage.result.nbytes if stage else 0

    def kernels(self) -> Iterable[Any]:
        return [*self._stage.kernels(), *(kernel for piece in self._pieces for kernel in piece.kernels())]

    def pack(self, *weights: Native) -> tuple[Native, ...]:
        return tuple([piece.pack(*weights) for piece in self._pieces])

    def run_packed(self, out: Native, x: Native, packed: tuple[Native, ...]) -> None:
        x = self._stage(x)
        for piece, weights in zip(self._pieces, packed, strict=True):
            piece.run_packed(out, x, weights)


def _polyphase(
    backend: Backend, algorithm: Algorithm[Convolution], few_filters: int
) -> Algorithm[Transposed]:
    def merges(problem: Transposed) -> bool:
        """Merged phases fill the tiles of a layer with few filters, but take a depthwise one off its fast path."""
        is_depthwise = problem.group_channels == 1 < problem.groups
        return problem.group_filters < few_filters and not is_depthwise and unless_fits(problem, True) is None

    def unless_fits(problem: Transposed, merging: bool) -> str | None:
        for piece in split(problem, merging).pieces if problem.result.size else ():
            if piece.problem.result.size > MAX_ELEMENTS:
                return "its phases are too large"
            if reason := algorithm.refusal(piece.problem):
                return reason
        return None

    def configs(problem: Transposed) -> list[Config]:
        usual = merges(problem)
        differs = len(split(problem, True).pieces) != len(split(problem, False).pieces)
        ways = [usual, not usual] if differs and unless_fits(problem, not usual) is None else [usual]
        return [
            Config(way, tuple(algorithm.best_config(p.problem) for p in split(problem, way).pieces))
            for way in ways
        ]

    def cost(problem: Transposed, config: Config) -> float:
        """Equal for merged and unmerged phases, so that the first of `configs` is chosen."""
        pieces = split(problem, merges(problem)).pieces
        return sum(algorithm.cost(piece.problem, algorithm.best_config(piece.problem)) for piece in pieces)

    return Algorithm(
        algorithm.name,
        partial(PolyphasePlan, backend, algorithm),
        lambda problem: unless_fits(problem, merges(problem)),
        configs,
        cost,
    )


def transposed_twins(backend: Backend, found: Algorithms, few_filters: int) -> Algorithms:
    """Give each convolution algorithm a transposed twin. Layers with under `few_filters` leave its tiles half empty."""
    return {Transposed: [_polyphase(backend, algorithm, few_filters) for algorithm in found[Convolution]]}
