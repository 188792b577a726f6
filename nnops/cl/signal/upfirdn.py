"""The plan of a polyphase filter."""

from nnops._base.operand import require_indexable
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.signal.upfirdn import UpFirDn
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor


class UpFirDnPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: UpFirDn, config: None) -> None:
        up, down, size = problem.up, problem.down, problem.result.size
        require_indexable(**{"the filter and its rates": (problem.taps + up + down,)})
        first_sample, first_phase = divmod(problem.offset, up)
        self._kernel = Kernel(
            context,
            "upfirdn",
            macros={
                "value_t": language.value_type(problem.result.dtype),
                "position_t": "uint" if up * (down + 1) < 2**32 else "ulong",
            },
            buffers=["y", "x", "h"],
            sizes={
                **dict(
                    size=size,
                    outputs=divisor(problem.result.shape[-1]),
                    length=problem.length,
                    taps=problem.taps,
                ),
                **dict(up=divisor(up), down=down, first_sample=first_sample, first_phase=first_phase),
            },
            items=size,
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, *inputs)


def algorithms(context: Context) -> Algorithms:
    return {UpFirDn: [context.algorithm("polyphase", UpFirDnPlan)]}
