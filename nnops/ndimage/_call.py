"""One call of a function in `nn.ndimage`: its image, and SciPy's `output`, which is a dtype or an array to fill."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.host import is_foreign_array
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, as_dtype, complex64
from nnops._base.operand import Shape
from nnops._base.tensor import Tensor
from nnops._interop.call import Call, SameKind
from nnops._runtime.devices import require_dtype
from nnops._runtime.dispatch import Rule, assign
from nnops.ndimage._arguments import ArgumentError

Output: TypeAlias = ArrayLike | DTypeLike | None


def is_array(output: object) -> bool:
    return output is not None and not isinstance(output, type) and is_foreign_array(output)


class ImageCall(Call):
    """`image` is the input as an `Array`, and `target` the `output`, if that is an array."""

    __slots__ = ("_requested", "image", "target")

    def __init__(self, input: ArrayLike, *others: ArrayLike | None, output: Any = None) -> None:
        super().__init__((input,), *others, out=output if is_array(output) else None)
        self.image = wrap(self.device, self.tensors[0])
        self.target = None if self.out is None else wrap(self.device, self.out)
        self._requested = output

    def result_dtype(self, default: DType | None = None, is_complex: bool = False) -> DType:
        """That of `output`, or else `default`, or else the image's. A complex result makes it complex."""
        if self.out is not None:
            dtype = self.out.dtype
        elif self._requested is not None:
            dtype = require_dtype(self.device, as_dtype(self._requested))
        else:
            dtype = self.image.dtype if default is None else default
        if not is_complex or dtype.kind == "c":
            return dtype
        if self.out is not None or isinstance(self._requested, str):
            raise ArgumentError(f"output must have complex dtype, as the result is complex; got {dtype}")
        if self._requested is not None:
            warnings.warn("promoting specified output dtype to complex", stacklevel=4)
        return np.promote_types(dtype, complex64)

    def expect_shape(self, shape: Shape) -> None:
        if self.out is not None and self.out.shape != shape:
            raise ArgumentError(f"output has shape {self.out.shape}, but the result has shape {shape}")

    def finish(self, rule: Rule, options: Sequence[Any], tensors: Sequence[Tensor] | None = None) -> SameKind:
        """Like `Call.finish`. The rule must give the `result_dtype`, and `expect_shape` should have come first."""
        return super().finish(rule, options, self.tensors[:1] if tensors is None else tensors)

    def deliver(self, result: Array) -> SameKind:
        """What the user gets: `output` with the result cast into it, or the result in the kind of the input."""
        self.expect_shape(result.shape)
        if self.out is None:
            return self.answer(result._tensor)
        return self.answer(assign(self.device, self.out, result._tensor))
