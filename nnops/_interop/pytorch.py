"""Telling a PyTorch module from a function, without importing PyTorch."""

import sys
from typing import Any


def is_torch_module(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _is_ours(value: object) -> bool:
    name = getattr(value, "__module__", None) or getattr(value, "__name__", "")
    return str(name).partition(".")[0] == "nnops"


def computes_with_torch(function: Any) -> bool:
    """Whether it is a PyTorch module, other than one that holds a layer of ours or calls nnops in its `forward`."""
    if not is_torch_module(function):
        return False
    for part in function.modules():
        code = getattr(part.forward, "__code__", None)
        used = [part.forward.__globals__.get(name) for name in code.co_names] if code else []
        if any(map(_is_ours, (*used, *vars(part).values()))):
            return False
    return True
