"""Winograd: transform the input's patches, multiply each point by its own matrix, and transform back."""

from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.operand import MAX_ELEMENTS, ceil_div, contiguous, round_up
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithm, WeightedPlan
from nnops._core.convolution import winograd
from nnops._core.convolution.problem import Convolution, unless_plain_2d
from nnops._core.convolution.rules import linear
from nnops._core.copy.problem import padded
from nnops.cl.codegen import language
from nnops.cl.convolution import costs, gemm, indirect
from nnops.cl.convolution.patches import Patches
from nnops.cl.convolution.plan import ConvolutionPlan
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor


class Tile(NamedTuple):
    """The outputs of one patch."""

    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} outputs"


def _points(problem: Convolution, tile: Tile) -> int:
    return (tile.rows + problem.rows.kernel - 1) * (tile.columns + problem.columns.kernel - 1)


def _tiles(context: Context, problem: Convolution) -> list[Tile]:
    padded_size = round_up(problem.group_channels, 4) * round_up(problem.group_filters, 16)
    tiles = (Tile(*shape) for shape in winograd.output_tiles(problem))
    return [tile for tile in tiles if _points(problem, tile) * padded_size <= MAX_ELEMENTS]


def _refusal(context: Context, problem: Convolution) -> str | None:
    too_large = "the transformed weights would be over the limit of 2**31 - 1 elements"
    return (
        unless_plain_2d(problem)
        or winograd.refusal(problem)
        or (None if _tiles(context, problem) else too_large)
    )


def _products(context: Context, problem: Convolution, tile: Tile) -> Convolution:
    """The products for one band of patches, as a `linear` with a group for each point."""
    points, dtype = _points(problem, tile), problem.sum_dtype(context.has_float64)
    channels, filters = round_up(problem.group_channels, 4), round_up(problem.group_filters, 4)
    patches, band_bytes = Patches(problem, *tile, True).total, 2**23 if context.is_cpu else 2**28
    bands = ceil_div(patches, max(band_bytes // (points * (channels + filters) * dtype.itemsize), 1))
    x = contiguous((ceil_div(patches, bands), points * channels), dtype)
    return linear(
        [x, contiguous((points * filters, channels), dtype)], None, groups=points, keeps_weights=True
    )


def _multiplier(context: Context, products: Convolution) -> tuple[Algorithm[Convolution], object]:
    """Plain float32 products: the transforms leave no room for the error of split ones."""
    algorithms = gemm.algorithm(context), indirect.algorithm(context)
    choices = [(algorithm, config) for algorithm in algorithms for config in algorithm.configs(products)]
    return min(choices, key=lambda choice: choice[0].cost(products, choice[1]))


def _cost(context: Context, problem: Convolution, tile: Tile) -> float:
    products = _products(context, problem, tile)
    algorithm, config = _multiplier(context, products)
    transforms = (
        costs.traffic(context, products.x.nbytes + products.result.nbytes) + 3 * context.rates.launch_cycles
    )
    bands = ceil_div(Patches(problem, *tile, True).total, products.images)
    packing = 2 * costs.packing(context, problem, 2 * products.w.nbytes)
    images = costs.traffic(context, problem.x.nbytes + problem.result.nbytes)
    return bands * (algorithm.cost(products, config) + transforms) + packing + images


def _matrix_macros(problem: Convolution, tile: Tile, dtype: DType) -> dict[str, object]:
    macros: dict[str, object] = {}
    for way, outputs, taps in (
        ("DOWN", tile.rows, problem.rows.kernel),
        ("ACROSS", tile.columns, problem.columns.kernel),
    ):
        macros |= {f"TAPS_{way}": taps, f"POINTS_{way}": outputs + taps - 1}
        for name, matrix in winograd.transform(outputs, taps)._asdict().items():
            rows = (", ".join(language.literal(dtype.type(value), dtype) for value in row) for row in matrix)
            macros[f"{name.upper()}_{way}"] = "{{" + "}, {".join(rows) + "}}"
    return macros


class WinogradPlan(ConvolutionPlan):
    def __init__(self, context: Context, problem: Convolution, tile: Tile) -> None:
        super().__init__(context, problem, padded(problem.w, dtype=problem.sum_dtype(context.has_float64)))
        patches, products = Patches(problem, *tile, True), _products(context, problem, tile)
        algorithm, config = _multiplier(context, products)
        multiply = algorithm.plan(products, config)
        assert isinstance(multiply, WeightedPlan)
        self._multiply, self._weight_points = multiply, products.w
        self._allocate_inputs, self._allocate_products = map(context.allocator, (products.x, products.result))
        self.packing += repr((tile, multiply.packing))
        self.workspace += products.x.nbytes + products.result.nbytes + multiply.workspace
        self.resident = multiply.resident
        band, channels, filters = products.images, products.group_channels, products.group_filters
        self._bands = range(0, patches.total, band)
        macros = {
            **patches.macros(),
            **_matrix_macros(problem, tile, self.sum_dtype),
            "X_QUADS": self.loads_runs(4),
            "OUTLIER": language.literal(self.sum_dtype.type(winograd.OUTLIER), self.sum_dtype),
        }

        def kernel(step: str, buffers: list[str], items: int, sizes: Sizes) -> Kernel:
            sizes, group = {**patches.sizes(), "items": items, **sizes}, min(64, context.group_size)
            headers = ["winograd", *["patch"] * ("x" in buffers), *["repair"] * ("y" in buffers)]
            return self.kernel(
                f"winograd_{step}", macros, sizes, items, group, headers=headers, buffers=buffers
            )

        self._transform_weights = kernel(
            "weights", ["points", "w"], filters * channels, {"padded_channels": divisor(channels)}
        )
        self._transform_input = kernel(
            "input", ["points", "x"], band * channels // 4, {"blocks": divisor(channels // 4)}
        )
        self._transform_output = kernel(
            "output",
            ["y", "x", "w", "bias", "points"],
            band * filters // 4,
            {"blocks": divisor(filters // 4)},
        )

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        w, bias = super().pack(*weights)
        points = self.context.empty(self._weight_points)
        self._transform_weights(points, w)
        return w, bias, *self._multiply.pack(points)

    def launch(self, out: Strided, x: Strided, w: Strided, bias: Strided, *packed: Strided) -> None:
        inputs, products = self._allocate_inputs(), self._allocate_products()
        packed, residual = packed[:2], packed[2:]
        for first in map(np.int32, self._bands):
            self._transform_input(inputs, x, scalars=[first])
            self._multiply.run_packed(products, inputs, packed)
            self._transform_output(out, x, w, bias, products, *residual, scalars=[first])


def algorithm(context: Context) -> Algorithm[Convolution]:
    return context.algorithm("winograd", WinogradPlan, refusal=_refusal, configs=_tiles, cost=_cost)
