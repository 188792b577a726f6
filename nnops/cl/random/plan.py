"""The plan of a draw of random numbers."""

from nnops._base.dtypes import uint32
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.random.problem import KEY_STEPS, MAX_ATTEMPTS, MULTIPLIERS, ROUNDS, WORDS, Draw
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel


class DrawPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Draw, config: None) -> None:
        dtype, parameter = problem.result.dtype, problem.parameter
        inputs = [*[uint32] * WORDS, parameter.dtype if parameter else uint32]
        names = [f"number{index}" for index in range(len(problem.formulas))]
        functions = zip(names, problem.formulas, strict=True)
        macros = {
            "y_t": language.stored_type(dtype),
            "number_t": language.value_type(dtype),
            "parameter_t": language.stored_type(inputs[-1]),
            "FORMULAS": " ".join(language.function(name, formula, inputs) for name, formula in functions),
            "NUMBERS(w, x)": ", ".join(f"{name}(w.s0, w.s1, w.s2, w.s3, x)" for name in names),
            "STORE(index, number)": language.store(dtype, "y", "index", "number"),
            "PER_BLOCK": len(names),
            "MAX_ATTEMPTS": MAX_ATTEMPTS if parameter else 1,
            "ROUNDS": ROUNDS,
            "MULTIPLIERS": f"(uint2){MULTIPLIERS}",
            "KEY_STEPS": f"(uint2){KEY_STEPS}",
        }
        sizes = dict(size=problem.result.size, blocks=problem.blocks, parameter_step=problem.parameter_step)
        buffers = ["y", "state", "parameter"]
        self._kernel = Kernel(
            context, "philox", macros=macros, buffers=buffers, sizes=sizes, items=problem.blocks
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, inputs[0], inputs[-1])  # the state stands in for a parameter that no formula reads


def algorithms(context: Context) -> Algorithms:
    return {Draw: [context.algorithm("philox", DrawPlan)]}
