"""The sizes and the table by which `footprint.cl` finds a window's taps."""

import itertools
import math

import numpy as np

from nnops._base.dtypes import DType
from nnops._base.operand import Shape, ceil_div, require_indexable
from nnops._base.tensor import HostArray
from nnops._core.filtering.window import Window, merged_axes
from nnops.cl.codegen import language
from nnops.cl.driver.launch import Field, divisor

_USUAL_AXES = 3  # arrays with no more share their kernels


class Footprint:
    """A window on an array, with `run` outputs for each work-item."""

    def __init__(self, shape: Shape, window: Window, run: int) -> None:
        self._window, self._run = window, run
        self.axes, self._projection = merged_axes(shape, [window], _USUAL_AXES)
        require_indexable(
            **{"x, with the window's margins,": (max(a.size + a.halo for a in self.axes) + run,)}
        )
        counts = [ceil_div(axis.size, run if index == 1 else 1) for index, axis in enumerate(self.axes)]
        taps = 2 * window.count - 1 if window.pairing else window.count
        starts = itertools.accumulate(
            [axis.halo for axis in self.axes[:-1]], initial=taps * (1 + len(self.axes))
        )
        self.fields = [
            Field("Axis", (axis.size, axis.before, axis.after, axis.stride, start, *divisor(count).words))
            for axis, start, count in zip(self.axes, starts, counts, strict=True)
        ]
        self.items = math.prod(counts)

    def macros(self, x_dtype: DType, dtype: DType, y_dtype: DType) -> dict[str, object]:
        """For values that are held in `dtype`."""
        return {
            "AXES": len(self.axes),
            "RUN": self._run,
            "x_t": language.stored_type(x_dtype),
            "y_t": language.stored_type(y_dtype),
            "value_t": language.value_type(dtype),
            "LOAD(index)": f"({language.cast(language.load(x_dtype, 'x', 'index'), x_dtype, dtype)})",
            "STORE(index, value)": language.store(y_dtype, "y", "index", "value"),
        }

    def sizes(self) -> dict[str, int | Field]:
        words = [word for field in self.fields for word in field.words]
        return dict(axes=Field("Axes", words), taps=self._window.count)

    def table(self) -> HostArray:
        distances = (self._window.places() - np.array(self._window.before, int)) @ self._projection
        if self._window.pairing:
            distances = np.hstack([distances, 2 * distances[0] - distances]).reshape(-1, len(self.axes))[1:]
        rows = np.column_stack([distances @ [axis.stride for axis in self.axes], distances])
        return np.concatenate([rows.ravel(), *(axis.margins() for axis in self.axes)]).astype(np.int32)
