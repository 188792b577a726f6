"""`from_torch`."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._base.errors import named
from nnops._base.forking import lazy_import
from nnops._base.options import Precision
from nnops._formats.model import Model, checked_options, read_model
from nnops._formats.sources import source_of
from nnops._runtime.devices import DeviceLike, chosen_device


def _exported(torch: Any, module: Any, args: Any, dynamic_shapes: Any) -> Any:
    """The module as it is in evaluation mode, as an ``ONNXProgram``."""
    examples = tuple(
        torch.from_numpy(np.array(x)) if isinstance(x, np.ndarray | Array) else x
        for x in (args if isinstance(args, tuple | list) else [args])
    )
    modes = {part: part.training for part in module.modules()}
    try:
        # The exporter's own imports warn.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return torch.onnx.export(
                module.eval(), examples, dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False
            )
    finally:
        for part, is_training in modes.items():
            part.training = is_training


@named
def from_torch(
    module: Any,
    args: Any,
    *,
    dynamic_shapes: Any = None,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    precision: Precision = "default",
) -> Model:
    """Make a `Model` of a PyTorch module, by way of ``torch.onnx.export``. It takes the ``torch`` extra.

    The model is the module in evaluation mode, with a copy of its weights. Its inputs have the names of the
    parameters of ``forward``.

    Parameters
    ----------
    module : torch.nn.Module
        It is left as it was.
    args : tuple or tensor
        Example inputs. They fix the shapes and dtypes, and the path that Python's control flow takes.
    dynamic_shapes : optional
        The axes that may take other sizes, as for ``torch.export.export``: ``({0: "batch"},)``.
    device, dtype, precision
        As for `load_model`.
    """
    home, options = chosen_device(device), checked_options(precision, dtype)
    try:
        torch, _ = map(lazy_import, ("torch", "onnxscript"))
    except ImportError as error:
        raise ImportError(
            f'from_torch takes PyTorch and its exporter ({error}). Install them: pip install "nnops[torch]"'
        ) from error
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
    program = _exported(torch, module, args, dynamic_shapes)
    # Only a file can hold a model of over 2 GiB, with its weights beside it.
    with lazy_import("tempfile").TemporaryDirectory() as folder:
        program.save(file := Path(folder, "model.onnx"))
        del program
        return read_model(source_of(file), home, options)
