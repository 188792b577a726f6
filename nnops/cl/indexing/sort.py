"""A stable radix sort of rows. Short ones are sorted in local memory, and long ones take a pass for each eight bits."""

import functools
import struct

import numpy as np

from nnops._base.dtypes import uint32
from nnops._base.operand import ceil_div, contiguous, round_up
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.indexing.problem import Scan, Sort
from nnops.cl.codegen import language
from nnops.cl.codegen.phases import phase_macro
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor
from nnops.cl.indexing.scan import ScanPlan
from nnops.cl.indexing.staging import densifier

_RUN = 17  # keys of a work-item
_COUNTER_BYTES = 48  # of local memory, for each work-item
_PASS_BITS, _ROUND_BITS = 8, 4
_KINDS = {"b": "UNSIGNED", "u": "UNSIGNED", "i": "SIGNED", "f": "FLOATING", "c": "FLOATING"}


class _Launches:
    """The kernels for one size of work-group."""

    def __init__(self, context: Context, problem: Sort, bits: int, group: int) -> None:
        x, length = problem.x, problem.x.shape[-1]
        rows, capacity = x.size // length, _RUN * group
        tiles, packed_rows = ceil_div(length, capacity), max(1, min(rows, capacity // length))
        tile, bits_per_pass = (capacity, _PASS_BITS) if tiles > 1 else (packed_rows * length, bits)
        self.shifts = [struct.pack("I", shift) for shift in range(0, bits, bits_per_pass)]
        part = np.dtype(f"u{x.dtype.itemsize // (1 + (x.dtype.kind == 'c'))}")
        macros = {
            **phase_macro(context),
            "RUN": _RUN,
            "KIND": _KINDS[x.dtype.kind],
            "IS_COMPLEX": x.dtype.kind == "c",
            "part_t": language.stored_type(part),
            "word_t": language.stored_type(np.promote_types(part, uint32)),
            "key_t": language.stored_type(part) + "2" * (x.dtype.kind == "c"),
        }
        sizes: Sizes = dict(tiles=divisor(tiles), tile=tile)
        kernel = functools.partial(
            Kernel,
            context,
            headers=(["digits"], []),
            items=ceil_div(rows, packed_rows) * tiles * group,
            group=group,
        )
        self.sort = kernel(
            "sort_tiles",
            macros={**macros, "HAS_INDICES": problem.gives_indices or packed_rows > 1},
            buffers=["y", "y_indices", "x", "x_indices", "ends"],
            sizes=dict(
                sizes,
                size=x.size,
                length=divisor(length),
                span=packed_rows * length,
                bits=bits,
                bits_per_pass=bits_per_pass,
                row_bits=(packed_rows - 1).bit_length(),
                gives_indices=problem.gives_indices,
            ),
        )
        self.counts = contiguous((rows, 2**_PASS_BITS * tiles), uint32) if tiles > 1 else None
        self.kernels = [self.sort]
        if self.counts is not None:
            self.scan = ScanPlan(context, Scan(self.counts, "add", self.counts, 1))
            self.count = kernel(
                "count_buckets",
                macros=macros,
                buffers=["counts", "x"],
                sizes=dict(sizes, length=length),
            )
            self.kernels.append(self.count)


class SortPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Sort, config: None = None, bits: int = 0) -> None:
        """With `bits`, the keys are known to be integers from 0 to below 2**bits."""
        x = problem.x
        self._context, self._problem, self._dense = context, problem, densifier(context, x)
        self._bits = round_up(bits or 8 * x.dtype.itemsize + 2 * (x.dtype.kind == "c"), _ROUND_BITS)
        self._keys, self._indices = contiguous(x.shape, x.dtype), contiguous(x.shape, uint32)
        self.workspace = 2 * (x.nbytes + problem.gives_indices * self._indices.nbytes)

    @functools.cached_property
    def _launches(self) -> _Launches:
        group = self._context.group_within(_RUN * max(self._keys.dtype.itemsize, 4) + _COUNTER_BYTES)
        while True:
            launches = _Launches(self._context, self._problem, self._bits, group)
            allowed = min(kernel.allowed_group() for kernel in launches.kernels)
            if allowed >= group:
                return launches
            group = allowed

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        launches, empty = self._launches, self._context.empty
        keys = indices = ends = self._dense(inputs[0])  # a kernel ignores the buffers that it has no use for
        for shift in launches.shifts:
            if launches.counts is not None:
                launches.count(ends := empty(launches.counts), keys, scalars=[shift])
                launches.scan.run(ends, ends)
            targets = out, out
            if shift is not launches.shifts[-1]:
                targets = empty(self._keys), empty(self._indices) if self._problem.gives_indices else out
            launches.sort(*targets, keys, indices, ends, scalars=[shift])
            keys, indices = targets


def algorithms(context: Context) -> Algorithms:
    return {Sort: [context.algorithm("radix", SortPlan)]}
