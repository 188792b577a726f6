"""Calls a NumPy function on a device's tensors. On OpenCL that copies them to the host and back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnops._core.dtypes import DType
from nnops._core.errors import current_operator
from nnops._core.operand import Shape, contiguous, require_indexable
from nnops._core.routines import HostCall
from nnops._core.tensor import Strided, Tensor
from nnops._runtime.devices import CPU, Device, default_dtype
from nnops._runtime.dispatch import NO_WORK, Record, download, recording, transfer
from nnops._runtime.plan_cache import Step


def call_on_host(
    device: Device,
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    results: Sequence[tuple[Shape, DType]],
) -> list[Tensor]:
    """`results` gives the shape and dtype of each array that the function returns, for when it isn't called."""
    layouts = [contiguous(shape, default_dtype(device, dtype)) for shape, dtype in results]
    for layout in layouts if device is not CPU else ():
        require_indexable(result=layout.shape)
    records = recording.get()
    if records is not None:
        operator, outputs = current_operator(), [Strided(None, layout) for layout in layouts]
        step = Step(
            HostCall(layouts[0], operator),
            "numpy" if device is CPU else "host",
            None,
            NO_WORK,
            lambda: outputs[0],
        )
        records.append(Record(operator, device, step, inputs, outputs[0]))
        return outputs
    values = function(*(download(device, tensor) for tensor in inputs))
    arrays = zip(values if len(layouts) > 1 else [values], layouts, strict=True)
    return [transfer(np.asarray(value, layout.dtype), CPU, device) for value, layout in arrays]
