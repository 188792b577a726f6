"""How `normalize_rows.cl` comes by its rows: as a map of operands, which for a plain norm is just x."""

from collections.abc import Sequence
from typing import Any

from nnops._base.dtypes import float16, float32
from nnops._base.tensor import Strided
from nnops._core.normalize.mapped import MappedNormalize
from nnops.cl.codegen import language
from nnops.cl.codegen.inputs import Inputs
from nnops.cl.driver.launch import Field, divisor

_MAX_STREAMED = 4  # operands that vary along a row. A lane holds its pieces of them all at once.


def are_few_rows(problem: MappedNormalize) -> bool:
    """Whether the operands that vary along a row are few, and lie along memory."""
    steps = [x.strides[-1] for x in problem.operands if x.strides[-1]]
    return set(steps) <= {1} and len(steps) <= _MAX_STREAMED


class RowInputs:
    def __init__(self, problem: MappedNormalize) -> None:
        self._problem, self._inputs = problem, Inputs(problem.operands)
        self.buffers = [*self._inputs.buffers, *["indices"] * (problem.picked is not None)]
        self.scalars = len(self._inputs.scalars)
        self.sizes: dict[str, int | Field] = {f"rows{a}": divisor(n) for a, n in enumerate(problem.rows) if a}
        for k in self._inputs.arrays:
            self.sizes |= {f"x{k}_step{a}": step for a, step in enumerate(problem.operands[k].strides[:-1])}
        if problem.picked is not None:
            self.sizes["choices"] = problem.operands[problem.picked].shape[0]

    def are_aligned(self, width: int) -> bool:
        """Whether each row that varies starts at a multiple of `width`, if its tensor does."""
        rows = (x for x in self._problem.operands if x.strides[-1])
        return all(
            n == 1 or step % width == 0
            for x in rows
            for n, step in zip(x.shape, x.strides[:-1], strict=False)
        )

    def _starts(self) -> str:
        """Declares where each array's part of the row `rest` starts."""
        problem, axes = self._problem, range(len(self._problem.rows))
        lines = ["const int picked = PICKED(rest);"] * (problem.picked is not None)
        lines += [f"const uint at{a} = split_off(&rest, p.rows{a});" for a in reversed(axes[1:])]
        lines += ["const uint at0 = rest;"]
        for k in self._inputs.arrays:
            places = ["picked"] if k == problem.picked else [f"at{a}" for a in axes]
            terms = (f"{place} * p.x{k}_step{a}" for a, place in enumerate(places))
            lines.append(f"const int start{k} = {' + '.join(terms)};")
        return " ".join(lines)

    def macros(self) -> dict[str, object]:
        problem, inputs = self._problem, self._inputs
        elements = [
            inputs.element(k, f"start{k} + (column)" if x.strides[-1] else f"start{k}")
            for k, x in enumerate(problem.operands)
        ]
        loads, in_piece = [], list(elements)
        for k in inputs.arrays:
            if (x := problem.operands[k]).strides[-1] and x.dtype in (float16, float32):
                start = f"x{k} + (p.x{k}_offset + start{k} + (column))"
                loads.append(
                    f"float piece{k}[WIDTH]; load_run({language.stored_type(x.dtype)}, piece{k}, {start});"
                )
                in_piece[k] = f"piece{k}[i]"
            elif x.strides[-1]:
                in_piece[k] = inputs.element(k, f"start{k} + (column) + i")
        dtypes = [x.dtype for x in problem.operands]
        return {
            "ROW_INPUTS": ", ".join(
                [*inputs.pointers, *["__global const long *indices"] * (problem.picked is not None)]
            ),
            "ROW_SCALARS": "".join(f"{value}, " for value in inputs.values),
            "COMPUTE": language.function("compute", problem.expression.astype(float32), dtypes),
            "DECLARE_STARTS": self._starts(),
            "ROW_ELEMENT(column)": f"compute({', '.join(elements)})",
            "LOAD_OPERANDS(column)": " ".join(loads),
            "PIECE_ELEMENT(column, i)": f"compute({', '.join(in_piece)})",
        }

    def arguments(self, inputs: Sequence[Any]) -> tuple[list[Strided], Sequence[bytes], Sequence[Strided]]:
        """The tensors for `buffers`, the scalars, and the inputs that are left."""
        count = len(self._problem.operands)
        end = count + (self._problem.picked is not None)
        arrays, scalars = self._inputs.arguments(inputs[:count])
        return [*arrays, *inputs[count:end]], scalars, inputs[end:]
