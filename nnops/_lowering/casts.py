"""Has a layer in float16 read or write float32 itself, as at the two ends of a model. That spares a device a launch."""

from dataclasses import replace

from nnops._base.dtypes import DType, float16, float32
from nnops._base.tensor import Strided, operand_of
from nnops._core.convolution.problem import Convolution
from nnops._core.expression import placeholder
from nnops._core.map.problem import Map
from nnops._lowering.epilogues import estimated_cost
from nnops._lowering.graph import Editor, Node, is_whole, joined_names
from nnops._lowering.views import reads_in_order
from nnops._runtime.devices import CPU

# The share of a cast's cost by which a layer's may grow. Converting in a pass of its own costs more.
_MARGIN = 0.5


def is_cast(node: Node, old: DType, new: DType) -> bool:
    """Of a whole symbol, whose elements keep their places."""
    if type(node.problem) is not Map or node.problem.expression != placeholder(0, old).astype(new):
        return False
    x, out = node.inputs[0], node.out
    return node.device is not CPU and type(x) is Strided and reads_in_order(x, out) and is_whole(out)


def _dense_layer(node: Node) -> Convolution | None:
    layer = node.problem
    if type(layer) is not Convolution or layer.quants or layer.groups > 1 or layer.algorithm != "auto":
        return None
    return layer if layer.w.dtype == layer.result.dtype == float16 and layer.result.size else None


def _join_if_it_pays(editor: Editor, first: Node, second: Node, joined: Node) -> None:
    cast, layer = (first, second) if type(first.problem) is Map else (second, first)
    if estimated_cost(joined) <= estimated_cost(layer) + _MARGIN * estimated_cost(cast):
        editor.become(second, replace(joined, operator=joined_names(first, second)), first)


def read_uncast(editor: Editor, node: Node) -> bool:
    if (layer := _dense_layer(node)) is None or node.reads.count((x := node.inputs[0]).buffer) > 1:
        return False
    if (cast := editor.private_source(x)) and is_cast(cast, float32, float16) and x.dtype == float16:
        wide = cast.inputs[0].viewed(layer.x._replace(dtype=float32), x.offset)
        joined = replace(node, problem=replace(layer, x=operand_of(wide)), inputs=[wide, *node.inputs[1:]])
        _join_if_it_pays(editor, cast, node, joined)
    return False


def write_cast(editor: Editor, node: Node) -> bool:
    source = editor.private_source(node.inputs[0]) if is_cast(node, float16, float32) else None
    if source and (layer := _dense_layer(source)) and not layer.has_residual:
        result, y = (operand._replace(dtype=float32) for operand in (layer.result, layer.y))
        out = node.out.viewed(result, source.out.offset)
        _join_if_it_pays(
            editor, source, node, replace(source, problem=replace(layer, result=result, y=y), outs=[out])
        )
    return False
