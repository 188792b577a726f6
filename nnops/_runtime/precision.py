"""The precision of the model that is running, which its layers take in place of "default"."""

from contextvars import ContextVar

from nnops._base.options import Precision

model_precision: ContextVar[Precision] = ContextVar("model_precision", default="default")


def in_force(precision: Precision) -> Precision:
    """What an operator that was given `precision` computes with."""
    if (chosen := model_precision.get()) != "default" and precision == "default":
        return chosen
    return precision
