"""Made-up inputs for a model, in the shapes that the command line asks for."""

import argparse
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

import nnops as nn
from nnops._base.dtypes import DType
from nnops._base.operand import MAX_ELEMENTS, Shape
from nnops._base.tensor import HostArray

_SIZE = r"[0-9]+(\.\.[0-9]+)?"


class GivenShape(NamedTuple):
    """Each axis has the sizes that it may take: usually one."""

    name: str | None
    sizes: tuple[range, ...]

    def at(self, fraction: float) -> Shape:
        """The shape so far along from the smallest to the largest."""
        return tuple(sizes[round(fraction * (len(sizes) - 1))] for sizes in self.sizes)


def parse_shape(text: str) -> GivenShape:
    name, equals, sizes = text.rpartition("=")
    if not re.fullmatch(rf"({_SIZE}([,x] ?{_SIZE})*)?", sizes):
        raise argparse.ArgumentTypeError(f"sizes such as 1,224,224,3 or 1,8..200 are needed, got {sizes!r}")
    ends = [[int(end) for end in size.split("..")] for size in re.findall(r"[0-9.]+", sizes)]
    if any(pair[0] > pair[-1] or pair[-1] > MAX_ELEMENTS for pair in ends):
        raise argparse.ArgumentTypeError(
            f"a range must rise, and sizes stay under the limit of 2**31, got {sizes!r}"
        )
    return GivenShape(name if equals else None, tuple(range(pair[0], pair[-1] + 1) for pair in ends))


def _shapes(specs: Mapping[str, nn.ArraySpec], given: Sequence[GivenShape], fraction: float) -> list[Shape]:
    """A shape with no name is that of the input in the same position. It also serves the inputs like it."""
    chosen = {}
    for position, option in enumerate(given):
        name = list(specs)[position] if option.name is None and position < len(specs) else option.name
        if name is None or name not in specs or name in chosen:
            raise ValueError(f"give --shape at most once for each of the inputs, which are {list(specs)}")
        chosen[name] = option.at(fraction)
    by_declaration = {specs[name].shape: shape for name, shape in reversed(chosen.items())}
    for name, spec in specs.items():
        is_open = spec.shape is None or None in spec.shape[1:]
        if spec.shape in by_declaration and (is_open or (len(given) == 1 and given[0].name is None)):
            # Inputs that are declared alike, as tokens and their mask are, share one --shape.
            chosen.setdefault(name, by_declaration[spec.shape])
        if name not in chosen and is_open:
            raise ValueError(f"input {name!r} has the open shape {spec.shape}. Give its sizes with --shape.")
        shape = chosen.setdefault(name, tuple(1 if size is None else size for size in spec.shape or ()))
        if not spec._admits(shape):
            raise ValueError(f"input {name!r} must have shape {spec.shape}, but --shape gives {shape}")
        if math.prod(shape) > MAX_ELEMENTS:
            raise ValueError(f"input {name!r} would have shape {shape}, over the limit of 2**31 - 1 elements")
    return [chosen[name] for name in specs]


def shape_sets(model: nn.Model, given: Sequence[GivenShape], most: int) -> list[list[Shape]]:
    """Up to `most` different sets of shapes, rising evenly through the ranges. All ranges rise together."""
    count = min(most, max((len(sizes) for option in given for sizes in option.sizes), default=1))
    return [_shapes(model.inputs, given, step / (count - 1) if count > 1 else 1) for step in range(count)]


def _sample(shape: Shape, dtype: DType) -> HostArray:
    rng = np.random.default_rng(0)
    if dtype.kind in "fc":
        return np.asarray(rng.random(shape, np.float32), dtype)
    if dtype.kind in "iu" and dtype.itemsize == 1:
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype))
    return np.ones(shape, dtype)  # indices, sizes and masks


def samples(model: nn.Model, shapes: Sequence[Shape]) -> list[HostArray]:
    return [_sample(shape, spec.dtype) for shape, spec in zip(shapes, model.inputs.values(), strict=True)]


def answers(model: nn.Model, inputs: Sequence[HostArray]) -> list[HostArray]:
    results = model(*inputs)
    return [np.asarray(y) for y in (results if isinstance(results, tuple) else [results])]
