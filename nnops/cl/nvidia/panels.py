"""What the kernels of `panels.cl` have in common: their instructions, and a portable plan to fall back on."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Generic, NamedTuple

from nnops._base.dtypes import float16
from nnops._base.errors import DeviceError
from nnops._base.operand import Operand
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithm, Plan, ProblemT
from nnops.cl.convolution.plan import has_runs
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel
from nnops.cl.nvidia.instructions import CHUNK_BYTES, has_instruction, product_macros, wgmma

STEP = 16  # terms
HEADERS = "chunks", "panels", "ptx", "warp_products", "pieces"


class Product(NamedTuple):
    """The right operand in one use of `start_blocks`."""

    columns: int
    terms: int
    is_transposed: bool


def panel_macros(instruction: str, products: Sequence[Product]) -> dict[str, object]:
    """The last of the products makes the result."""
    cases = dict.fromkeys(
        f"if (blocks == {columns // 8} && is_transposed == {is_transposed:d}) "
        f"{wgmma(float16, columns, True, is_transposed)};"
        for columns, _, is_transposed in products
    )
    return product_macros(instruction, float16) | {
        "HAS_WGMMA": instruction == "wgmma",
        "MULTIPLY(sums, a, b, adds, blocks, is_transposed)": " ".join(cases),
        "MAX_BLOCKS": max(product.columns for product in products) // 8,
        "MAX_STEPS": max(product.terms for product in products) // STEP,
        "RESULT_BLOCKS": products[-1].columns // 8,
    }


def instructions(context: Context) -> list[str]:
    return [name for name in ("wgmma", "mma") if has_instruction(context.capability, name)]


def piece(x: Operand) -> int:
    """The elements in one wide load."""
    return CHUNK_BYTES // x.dtype.itemsize


def has_pieces(x: Operand) -> bool:
    return has_runs(x, piece(x))


class PanelPlan(Plan, Generic[ProblemT]):
    """Operands that start inside a piece get a kernel of their own. A driver that refuses gets the `portable` one."""

    is_recordable = True

    def __init__(self, portable: Algorithm[ProblemT], problem: ProblemT, runs: Sequence[int]) -> None:
        """Where the result and the inputs start on multiples of their `runs`, they are aligned."""
        self._portable, self._problem, self._runs = portable, problem, runs
        self._fallback: Plan | None = None
        self._kernels: dict[bool, Kernel] = {}

    @abstractmethod
    def kernel(self, is_aligned: bool) -> Kernel: ...

    def launch(self, kernel: Kernel, *tensors: Strided) -> None:
        kernel(*tensors)

    def _fall_back(self) -> Plan:
        return self._portable.plan(self._problem, self._portable.best_config(self._problem))

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        if self._fallback is None:
            is_aligned = not any(x.offset % run for x, run in zip((out, *inputs), self._runs, strict=False))
            if is_aligned not in self._kernels:
                self._kernels[is_aligned] = self.kernel(is_aligned)
            try:
                return self.launch(self._kernels[is_aligned], out, *inputs)
            except DeviceError:
                self._fallback = self._fall_back()
        return self._fallback.run(out, *inputs)
