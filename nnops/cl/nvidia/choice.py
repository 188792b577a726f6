"""How the kernels for tensor cores join a device's algorithms."""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._core.backend import Algorithm, Plan
from nnops.cl.driver.context import Context


def with_tiles(
    context: Context,
    name: str,
    plan: Callable[..., Plan],
    tiles: Callable[[Context, Any], Sequence[Any]],
    cost: Callable[..., float],
) -> Algorithm[Any]:
    """An algorithm that takes a problem if it has any tile for it."""
    return context.algorithm(
        name,
        plan,
        refusal=lambda _, problem: None if tiles(context, problem) else "no tensor cores suit it",
        configs=tiles,
        cost=cost,
    )
