"""The plan of an interpolation."""

from functools import cached_property

from nnops._base.dtypes import int32
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.interpolate.formulas import Edges
from nnops._core.interpolate.problem import Interpolate
from nnops.cl.codegen import language
from nnops.cl.codegen.walk import units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, Kernel

_MAX_UNROLLED = 64  # taps


def _functions(problem: Interpolate) -> str:
    formulas, real = problem.formulas, problem.sampling.real
    edges = [real] * len(Edges._fields)
    return " ".join(
        [
            language.function("placed", formulas.placed, [real, *edges]),
            language.function("first_tap", formulas.first_tap, [real]),
            *(
                language.function(f"weight{tap}", weight, [real])
                for tap, weight in enumerate(formulas.weights)
            ),
            language.function("source", formulas.source, [int32, *edges]),
            language.function("stored", formulas.stored, [problem.working]),
        ]
    )


class InterpolatePlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Interpolate, config: None) -> None:
        x, given, y = problem.x.dtype, problem.coordinates.dtype, problem.result.dtype
        walk, axes = units(problem.walk(), 1), problem.sizes_and_steps()
        taps = range(len(problem.formulas.weights))
        macros: dict[str, object] = {
            **walk_macros(2 + len(problem.terms), 0, walk),
            **{
                f"{name}_t": language.stored_type(dtype)
                for name, dtype in dict(x=x, given=given, y=y).items()
            },
            "real_t": language.value_type(problem.sampling.real),
            "work_t": language.value_type(problem.working),
            "AXES": len(axes),
            "TAPS": len(taps),
            "ALL_TAPS": problem.taps,
            "IS_UNROLLED": problem.taps <= _MAX_UNROLLED,
            "FUNCTIONS": _functions(problem),
            "WEIGHTS(place)": ", ".join(f"weight{tap}(place)" for tap in taps),
            "EDGE_FIELDS": len(Edges._fields),
            "EDGES(e)": ", ".join(f"e[{field}]" for field in range(len(Edges._fields))),
            "LOAD_X(index)": language.load(x, "x", "index"),
            "LOAD_GIVEN(index)": language.load(given, "given", "index"),
            "STORE(index, value)": language.store(y, "y", "index", "value"),
        }
        sizes: dict[str, int | Field] = {
            "axis_step": problem.coordinates.strides[0],
            "axes": Field("Axes", [word for axis in axes for word in axis]),
            "walk": walk.field(macros["RANK"]),  # type: ignore[arg-type]
        }
        self._context, self._problem, self._fill = context, problem, problem.fill_value()[0]
        self._kernel = Kernel(
            context,
            "interpolate",
            headers=(["walk", "interpolated_axes"], []),
            macros=macros,
            buffers=["y", "x", "given", "edges"],
            sizes=sizes,
            items=walk.total,
        )

    @cached_property
    def _edges(self) -> Strided:
        return self._context.upload(self._problem.edge_table())

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, *inputs, self._edges, scalars=[self._fill])


def algorithms(context: Context) -> Algorithms:
    return {Interpolate: [context.algorithm("interpolate", InterpolatePlan)]}
