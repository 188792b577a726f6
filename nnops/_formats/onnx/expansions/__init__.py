"""Operators of other domains, in terms of the standard ones. Patterns then see through them.

An expansion's signature says what it serves, as an operator's does. It gets a `Body` and its inputs' slots.
"""

from nnops._formats.onnx.expansions import attention, fused, learners, quantized  # noqa: F401
