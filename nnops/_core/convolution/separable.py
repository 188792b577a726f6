"""A depthwise layer and the pointwise ones beside it, as one problem."""

from nnops._base.frozen import frozen
from nnops._core.backend import Problem
from nnops._core.convolution.problem import Convolution


@frozen
class Separable(Problem):
    """Each layer's input is the result of the one before. The inputs are x, and any residual of the last."""

    expand: Convolution | None
    depthwise: Convolution
    project: Convolution

    @property
    def layers(self) -> list[Convolution]:
        return [layer for layer in (self.expand, self.depthwise, self.project) if layer]

    @property
    def flops(self) -> int:
        return sum(layer.flops for layer in self.layers)

    def parameters(self) -> dict[str, object]:
        return self.depthwise.parameters() | dict(activation=None, layers=len(self.layers))
