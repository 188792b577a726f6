"""One operator call: its operands as tensors on one device, and the way back to the caller's kind of array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.host import host_view, is_clean, is_foreign_array
from nnops._api.operands import is_host_array, two_devices, unwrap
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType
from nnops._base.errors import DTypeError
from nnops._base.forking import lazy_import
from nnops._base.operand import Shape
from nnops._base.tensor import Tensor, View, is_placeholder
from nnops._interop.lazy import dask_array_in
from nnops._runtime.devices import CPU, Device
from nnops._runtime.dispatch import Rule, check_out, run
from nnops._runtime.recording import recording

# A result in the kind of the call's first array. `signatures` tells type checkers which kind that is.
SameKind: TypeAlias = Any


class Call:
    """The operands of one operator call, as `tensors` on one `device`.

    Optional operands that are None are left out of `tensors`. A layer passes the `device` that holds its weights.
    """

    __slots__ = ("_first", "_out", "device", "out", "tensors")

    def __init__(
        self,
        required: Sequence[ArrayLike],
        *optional: ArrayLike | None,
        out: ArrayLike | None = None,
        device: Device | None = None,
    ) -> None:
        self._first, self._out = required[0], out
        self.out: View | None = None
        values = [*required, *[value for value in optional if value is not None]] if optional else required
        if out is None:
            self.device, self.tensors = unwrap(values, False, device)
            return
        if dask_array_in(out) is not None:
            raise DTypeError("out can't be a Dask array, which holds no memory to write to")
        if type(out) is not Array and not is_foreign_array(out):
            raise DTypeError(f"out must be an array, got {type(out).__name__}")
        self.device, (*self.tensors, self.out) = unwrap([*values, out], False, device)
        if self.device is not CPU and is_host_array(out):
            raise two_devices(self.device, CPU)
        if type(out) is not Array:
            view = host_view(out)
            if not view.flags.writeable:
                raise ValueError("out is read-only")
            if view.size and not np.may_share_memory(view, host_view(out)):
                raise DTypeError(
                    f"out can't be written: this {type(out).__name__} gives out only copies of itself"
                )

    @property
    def arrays(self) -> list[Array]:
        return [wrap(self.device, tensor) for tensor in self.tensors]

    def expect(self, shape: Shape, dtype: DType) -> None:
        """Check `out` now, in an operator that takes several steps and writes it only in the last."""
        if self.out is not None:
            check_out(self.out, shape, dtype)

    def finish(self, rule: Rule, options: Sequence[Any], tensors: Sequence[Tensor] | None = None) -> SameKind:
        """Run the operator's last step, by default on its own operands, and return what the user gets."""
        return self.answer(
            run(self.device, rule, options, self.tensors if tensors is None else tensors, self.out)
        )

    def answer(self, result: View) -> SameKind:
        """The result as the caller gets it: `out` if that was given, or else in the kind of the first operand."""
        first, out = self._first, self._out
        if out is not None:
            if type(out) is not Array and recording.get() is None and not is_clean(view := host_view(out)):
                view[...] = result  # kernels can't write this layout, so they wrote to a copy
            return out
        if (
            (trace := recording.get()) is not None
            and self.device is CPU
            and is_host_array(first)
            and is_placeholder(result)
        ):
            trace.mark_host_array(result)
        if type(first) is Array or self.device is not CPU or trace is not None:
            return wrap(self.device, result)
        if isinstance(first, np.ndarray):
            return result
        return in_kind_of(first, result) if is_foreign_array(first) else wrap(self.device, result)


def in_kind_of(model: Any, result: View) -> SameKind:
    """A result on the host, as an array of the same library as `model`."""
    if isinstance(model, np.ndarray):
        return result
    array_api_compat = lazy_import("array_api_compat")  # only foreign arrays need it

    if not array_api_compat.is_array_api_obj(model):
        return result
    return array_api_compat.array_namespace(model).asarray(result, device=array_api_compat.device(model))
