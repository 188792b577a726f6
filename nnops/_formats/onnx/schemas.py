"""What ONNX's own definitions say of a node: whether it is well formed, its results' types, and its expansion."""

import functools
from collections.abc import Mapping, Sequence

import onnx
from onnx import FunctionProto, NodeProto, TypeProto
from onnx.defs import OpSchema

from nnops._base.errors import UnsupportedError
from nnops._formats.onnx.checks import quoted
from nnops._formats.onnx.messages import Slot, text
from nnops._graph.operators.graph import SMALL

_INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, RuntimeError, ValueError, IndexError)


def schema_of(node: NodeProto, opsets: Mapping[str, int]) -> OpSchema:
    if node.domain not in ("", "ai.onnx"):
        raise UnsupportedError
    if "" not in opsets:
        raise ValueError("the model doesn't say which opset it uses")
    return _schema(text(node.op_type), opsets[""])


def is_standard(node: NodeProto, opsets: Mapping[str, int]) -> bool:
    return node.domain in ("", "ai.onnx") and onnx.defs.has(
        text(node.op_type), min(max(opsets.get("", 0), 0), 2**30)
    )


@functools.cache
def _schema(name: str, opset: int) -> OpSchema:
    if not 1 <= opset <= onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {opset}, which onnx {onnx.__version__} doesn't know")
    try:
        return onnx.defs.get_schema(name, opset)
    except onnx.defs.SchemaError:
        raise UnsupportedError(f"in opset {opset}" if onnx.defs.has(name) else "") from None


def require_well_formed(node: NodeProto, schema: OpSchema) -> None:
    for what, count, low, high in (
        ("inputs", len(node.input), schema.min_input, schema.max_input),
        ("outputs", len(node.output), schema.min_output, schema.max_output),
    ):
        if not low <= count <= high:
            raise ValueError(f"it can't have {count} {what}")
    formals = schema.inputs
    for position, name in enumerate(node.input):
        formal = formals[min(position, len(formals) - 1)]
        if not name and formal.option != OpSchema.FormalParameterOption.Optional:
            raise ValueError(f"it lacks the input {formal.name}")
    given, declared = {attribute.name: attribute for attribute in node.attribute}, schema.attributes
    if unknown := [name for name in given if name not in declared]:
        raise UnsupportedError(f"attribute {', '.join(map(quoted, unknown))}")
    for name, wanted in declared.items():
        if name not in given and wanted.required:
            raise ValueError(f"it lacks the attribute {name}")
        if name in given and given[name].type != int(wanted.type):
            raise ValueError(f"its attribute {name} must be of type {wanted.type.name}")


def without_shape(kind: TypeProto) -> TypeProto:
    code = kind.tensor_type.elem_type
    return onnx.helper.make_tensor_type_proto(code, None) if code else kind


def result_types(
    node: NodeProto, schema: OpSchema, opset: int, slots: Mapping[str, Slot]
) -> Mapping[str, TypeProto]:
    """Those that can be told from the `slots` that the node reads. Shapes that don't fit are left to its run."""
    types = {name: slot.type for name, slot in slots.items() if slot.type is not None}
    if len(types) < len(slots):
        return {}
    if schema.deprecated:  # ONNX won't infer these, and each keeps its first input's dtype
        return {node.output[0]: without_shape(types[node.input[0]])}
    data = {
        name: onnx.numpy_helper.from_array(slot.data)
        for name, slot in slots.items()
        if slot.data is not None and slot.data.size <= SMALL
    }
    opsets = [onnx.helper.make_opsetid("", opset)]
    for _ in range(2):
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
            return {name: kind for name, kind in found.items() if kind.WhichOneof("value")}
        except onnx.checker.ValidationError as error:
            raise ValueError(quoted(str(error))) from None
        except _INFERENCE_ERRORS:
            types, data = {name: without_shape(kind) for name, kind in types.items()}, {}
    return {}


def expansion(
    node: NodeProto, schema: OpSchema, opset: int, inputs: Sequence[Slot | None]
) -> FunctionProto | None:
    """The operator in terms of others, or None if that depends on types which are not known."""
    fixed, typed = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    if not (versions := sorted([*fixed, *typed])):
        raise UnsupportedError
    version = max((v for v in versions if v <= opset), default=versions[0])
    if version in fixed:
        return FunctionProto.FromString(schema.get_function_with_opset_version(version))
    if any(slot and slot.type is None for slot in inputs):
        return None
    types = [slot.type.SerializeToString() if slot and slot.type else b"" for slot in inputs]
    try:
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    except (onnx.checker.ValidationError, *_INFERENCE_ERRORS) as error:
        raise ValueError(quoted(str(error))) from None
    if not (function := FunctionProto.FromString(body)).node:
        raise UnsupportedError("these attributes and input types")
    return function
