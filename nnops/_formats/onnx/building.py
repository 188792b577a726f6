"""Turns a graph into the graph of operators, and gathers everything in it that can't be served."""

import contextlib
import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args, get_origin

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, ValueInfoProto
from onnx.defs import OpSchema

from nnops._base.errors import UnsupportedError
from nnops._formats.onnx import expansions, schemas  # noqa: F401  (the first fills a table)
from nnops._formats.onnx.checks import quoted, require_sane
from nnops._formats.onnx.expansions.body import EXPANSIONS, Body
from nnops._formats.onnx.kinds import describe
from nnops._formats.onnx.messages import (
    DTYPES,
    NARROW_CODES,
    Slot,
    dtype_of,
    require_dtype_code,
    shape_of,
    subgraphs,
    text,
)
from nnops._formats.onnx.operators import every  # noqa: F401
from nnops._formats.onnx.ordering import in_order, reads, require_finite
from nnops._formats.onnx.table import OPERATORS, DataType, NodeInfo, Operator
from nnops._formats.onnx.weights import Weights
from nnops._graph.operators.graph import Graph, Node
from nnops._graph.operators.interpreter import MISFITS, fold, reason_for
from nnops._ops.spec import ArraySpec
from nnops._runtime.devices import Device, default_dtype


class Scope(NamedTuple):
    slots: MutableMapping[str, Slot]
    nodes: list[Node]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto]  # of the function whose body this is
    shared: dict[Slot, Slot]  # what the expansions among its nodes share: see `Body.shared`
    owner: str | None = None  # the standard operator whose expansion this is


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {"" if item.domain == "ai.onnx" else item.domain: item.version for item in imports}


def _with_attributes(node: NodeProto, given: Mapping[str, AttributeProto]) -> NodeProto:
    """The node, with its references to its function's attributes filled in."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    result = NodeProto()
    result.CopyFrom(node)
    del result.attribute[:]
    for attribute in node.attribute:
        if (
            source := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        ) is not None:
            result.attribute.append(source)
            result.attribute[-1].name = text(attribute.name)
    return result


def _full_name(node: NodeProto) -> str:
    return (
        text(node.op_type) if node.domain in ("", "ai.onnx") else f"{text(node.domain)}.{text(node.op_type)}"
    )


def _short_name(node: NodeProto) -> str:
    return text(node.name or next(iter(node.output), ""))[:120]


def _wanted(node: NodeProto) -> int:
    """How many outputs it has, without those at the end that are left out."""
    return max((i + 1 for i, name in enumerate(node.output) if name), default=0)


def _narrow_result(node: NodeProto, inputs: Sequence[Slot | None], result: Slot) -> Any:
    """The result's dtype, if NumPy lacks it. The attributes or the last input tell it where ONNX infers nothing."""
    codes = [item.i for item in node.attribute if item.name in ("to", "output_dtype") and item.i]
    like = inputs[-1].code if node.op_type in ("CastLike", "QuantizeLinear") and inputs[-1] else 0
    return NARROW_CODES.get(result.code or next(iter(codes), like))


def _require_inputs(operator: Operator, inputs: Sequence[Slot | None], keywords: Mapping[str, Any]) -> None:
    """An expansion has no schema, so its signature says what is needed. Its first parameter is the body."""
    signature = inspect.signature(operator.function)
    if operator.passing(len(inputs)) is None:
        raise UnsupportedError(f"{len(inputs)} inputs")
    given = signature.bind(None, *inputs, **keywords).arguments
    if missing := [
        name for name, x in given.items() if x is None and signature.parameters[name].annotation is Slot
    ]:
        raise ValueError(f"it lacks the input {missing[0]}")


def _require_fitting_graphs(node: NodeProto, graphs: Mapping[str, Graph]) -> None:
    """A branch has no inputs, and a loop's body gives its condition before the node's outputs."""
    inputs = 0 if node.op_type == "If" else len(node.input)
    outputs = len(node.output) + (node.op_type == "Loop")
    for name, built in graphs.items():
        if len(built.inputs) != inputs or len(built.outputs) < outputs:
            raise ValueError(
                f"its {name} must have {inputs} inputs and {outputs} outputs, but has {len(built.inputs)} and "
                f"{len(built.outputs)}"
            )


class _Builder:
    def __init__(self, weights: Weights, functions: Iterable[FunctionProto], device: Device) -> None:
        self.weights, self.device = weights, device
        self.functions = {(f.domain, f.name, f.overload): f for f in functions}
        self.refusals: dict[str, dict[str, None]] = {}

    @contextlib.contextmanager
    def refusing(self, what: str) -> Iterator[None]:
        try:
            yield
        except UnsupportedError as error:
            self.refusals.setdefault(what, {})[str(error)] = None

    def graph(self, graph: GraphProto, outer: Scope) -> Graph:
        scope = outer._replace(slots=ChainMap({}, outer.slots) if outer.slots else {}, nodes=[], shared={})
        for item in (*graph.input, *graph.output, *graph.value_info):
            if (code := item.type.tensor_type.elem_type) and code not in DTYPES:  # 0 leaves it to be inferred
                require_dtype_code(quoted(item.name), code)
        for tensor in graph.initializer:
            slot = Slot(onnx.helper.make_tensor_type_proto(tensor.data_type, None), is_constant=True)
            if tensor.data_type in DTYPES:
                slot.settle(self.weights.array(tensor))
            scope.slots[tensor.name] = slot
        for sparse in graph.sparse_initializer:
            self.refusals["sparse initializers"], scope.slots[sparse.values.name] = {}, Slot()
        parameters = [self.parameter(item, scope) for item in _inputs_of(graph)]
        self.add_nodes(graph.node, scope)
        return Graph(parameters, scope.nodes, self.look_up([item.name for item in graph.output], scope))

    def parameter(self, item: ValueInfoProto, scope: Scope) -> Slot:
        kind, shape = item.type if item.type.WhichOneof("value") else None, shape_of(item.type)
        if shape is not None:
            require_sane(f"input {quoted(item.name)}", [1 if n is None else n for n in shape])
            kind = onnx.helper.make_tensor_type_proto(item.type.tensor_type.elem_type, shape)
        if item.type.HasField("tensor_type") and not item.type.tensor_type.elem_type:
            kind = None
        slot = scope.slots[item.name] = Slot(kind)
        return slot

    def look_up(self, names: Sequence[str], scope: Scope) -> list[Slot]:
        if missing := [name for name in names if name not in scope.slots]:
            raise ValueError(f"nothing defines the output {quoted(missing[0])}")
        return [scope.slots[name] for name in names]

    def add_nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        for node in in_order(nodes, scope.slots):
            name = _full_name(node)
            name = name if name.isprintable() and 0 < len(name) < 100 else quoted(name)
            label = f"{name} node {quoted(node.name or next(iter(node.output), ''))}"
            inputs = [scope.slots.get(item) if item else None for item in node.input]
            outputs = [Slot() for _ in node.output]
            try:
                with self.refusing(scope.owner or name):
                    self.add(_with_attributes(node, scope.attributes), label, inputs, outputs, scope)
            except ValueError as error:
                raise type(error)(f"{label}: {error}") from None
            scope.slots.update({item: slot for item, slot in zip(node.output, outputs, strict=True) if item})

    def add(
        self, node: NodeProto, label: str, inputs: list[Slot | None], outputs: list[Slot], scope: Scope
    ) -> None:
        """Translate one node: inline it, expand it, or look it up in the table. It may replace items of `outputs`."""
        if function := self.functions.get((node.domain, node.op_type, node.overload)):
            return self.inline(function, node, function.attribute_proto, inputs, outputs, scope)
        if _full_name(node) in EXPANSIONS and not schemas.is_standard(node, scope.opsets):
            return self.expand(node, label, inputs, outputs, scope)
        operator = OPERATORS.get(node.op_type)
        graphs = {item.name: self.graph(item.g, scope) for item in node.attribute if item.HasField("g")}
        schema = schemas.schema_of(node, scope.opsets)
        schemas.require_well_formed(node, schema)
        self.infer(node, schema, outputs, scope)
        with self.refusing(scope.owner or node.op_type):
            for slot in filter(None, (*inputs, *outputs)):
                self.require_served(slot, is_on_device=not all(s.is_constant for s in inputs if s))
        if operator is None or self.is_left_to_onnx(node, operator, inputs):
            defaults = [item.default_value for item in schema.attributes.values() if item.default_value.type]
            function = schemas.expansion(node, schema, scope.opsets[""], inputs)
            if function is None:
                if self.refusals:  # the types are missing because of a refused node, and this one may be fine
                    return None
                raise UnsupportedError("inputs of unknown type")
            owned = scope._replace(owner=scope.owner or node.op_type)
            return self.inline(function, node, defaults, inputs, outputs, owned)
        if scope.opsets[""] < operator.since:
            raise UnsupportedError(f"before opset {operator.since}")
        _require_fitting_graphs(node, graphs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        wanted = outputs[: _wanted(node)]
        facts = dict(opset=schema.since_version, outputs=len(wanted))
        narrow = _narrow_result(node, inputs, outputs[0]) if "narrow" in operator.parameters else None
        keywords = self.keywords(node, operator, inputs, **facts, narrow=narrow)
        passing = [kind for position in range(len(inputs)) if (kind := operator.passing(position))]
        if len(passing) < len(inputs):
            raise UnsupportedError(f"{len(inputs)} inputs")
        if not wanted:
            return None
        function = partial(operator.function, **keywords)
        made = Node(_short_name(node), label, "", function, inputs, passing, wanted, graphs=graphs)
        made.is_random = operator.is_random
        attributes = (item.SerializeToString() for item in node.attribute if not item.HasField("g"))
        self.append(made, wanted, scope, lambda: (node.op_type, *facts.values(), narrow, *attributes))
        describe(made, node.op_type, keywords)

    def append(
        self, node: Node, results: Sequence[Slot], scope: Scope, key: Callable[[], tuple[Any, ...]]
    ) -> None:
        """Add a node. A constant one is folded now, and any other gets its key, by which equal nodes are found."""
        scope.nodes.append(node)
        is_constant = not node.graphs and not node.is_random and all(x.is_constant for x in node.inputs if x)
        if not is_constant or not all(slot.type and slot.type.HasField("tensor_type") for slot in results):
            node.key = key()
            return
        fold(node)
        for slot in results:
            if slot.data is not None:
                slot.settle(slot.data)

    def expand(
        self, node: NodeProto, label: str, inputs: list[Slot | None], outputs: list[Slot], outer: Scope
    ) -> None:
        """Add the standard nodes that stand for a node of another domain. They take its name and its label."""
        name, operator = _short_name(node), EXPANSIONS[owner := _full_name(node)]

        def standard(inner: NodeProto, reads: list[Slot | None], results: list[Slot], opset: int) -> None:
            inner.name = name
            slots = {item: slot for item, slot in zip(inner.input, reads, strict=True) if slot}
            self.add(
                inner,
                label,
                reads,
                results,
                Scope(slots, outer.nodes, {"": opset}, {}, outer.shared, outer.owner or owner),
            )

        def custom(
            function: Any, reads: Sequence[Slot | None], results: Sequence[Slot], options: Any
        ) -> None:
            row = Operator(function, 1, None, function, None)
            passing: list[Any] = [row.passing(position) for position in range(len(reads))]
            made = Node(name, label, function.__name__, partial(function, **options), reads, passing, results)
            self.append(made, results, outer, lambda: (function.__name__, len(results), repr(options)))

        while inputs and inputs[-1] is None and len(inputs) > operator.required_inputs - 1:
            inputs.pop()
        keywords = self.keywords(node, operator, inputs, outputs=_wanted(node))
        for slot in filter(None, inputs):
            self.require_served(slot, is_on_device=True)
        try:
            _require_inputs(operator, inputs, keywords)
            found = operator.function(Body(standard, custom, outer.shared), *inputs, **keywords)
        except MISFITS as error:
            raise ValueError(reason_for(error)) from None
        results = found if isinstance(found, tuple) else (found,)
        for position in (position for position, item in enumerate(node.output) if item):
            if position >= len(results) or results[position] is None:
                raise UnsupportedError(f"output {position}")
            outputs[position] = results[position]

    def is_left_to_onnx(self, node: NodeProto, operator: Operator, inputs: Sequence[Slot | None]) -> bool:
        if operator.expands_if is None:
            return False
        attributes = {item.name: self.value_of(item) for item in node.attribute}
        is_newer = not attributes.keys() <= operator.parameters.keys()
        return is_newer or operator.expands_if(attributes, inputs, node.output)

    def infer(self, node: NodeProto, schema: OpSchema, outputs: Sequence[Slot], scope: Scope) -> None:
        names = reads(node) if subgraphs(node) else filter(None, node.input)
        slots = {name: scope.slots[name] for name in names if name in scope.slots}
        types = schemas.result_types(node, schema, scope.opsets[""], slots)
        for name, slot in zip(node.output, outputs, strict=True):
            slot.declare(types.get(name))
            require_sane("its result", [1 if n is None else n for n in slot.shape or ()])

    def require_served(self, slot: Slot, is_on_device: bool) -> None:
        kind = slot.type
        if kind is not None and kind.HasField("sequence_type"):
            kind = kind.sequence_type.elem_type
        if kind is not None and kind.tensor_type.elem_type:
            dtype = dtype_of(kind.tensor_type.elem_type)
            if is_on_device and not slot.is_constant and default_dtype(self.device, dtype) != dtype:
                raise UnsupportedError(f"dtype {dtype}, which {self.device} lacks")

    def keywords(
        self, node: NodeProto, operator: Operator, inputs: Sequence[Slot | None], **facts: Any
    ) -> dict[str, Any]:
        keywords, refused = {}, []
        for attribute in node.attribute:
            name, parameter = attribute.name, operator.parameters.get(attribute.name)
            if parameter is None:
                refused.append(f"attribute {name}")
            elif attribute.type != AttributeProto.GRAPH:
                value = keywords[name] = self.value_of(attribute)
                if parameter.annotation is DataType:
                    is_default = not value and name in ("output_dtype", "precision")
                    keywords[name] = None if is_default else dtype_of(value)
                if get_origin(parameter.annotation) is Literal and value not in get_args(
                    parameter.annotation
                ):
                    refused.append(f"{name}={quoted(value)}")
        keywords |= {name: value for name, value in facts.items() if name in operator.parameters}
        if operator.refuses is not None:
            given = {position: slot for position, slot in enumerate(inputs) if slot}
            ranks = {i: len(shape) for i, slot in given.items() if (shape := shape_of(slot.type)) is not None}
            constants = {i: slot.data for i, slot in given.items() if slot.data is not None}
            is_narrow = any(slot.code in NARROW_CODES for slot in given.values())
            refused += filter(
                None, [operator.refuses(NodeInfo(keywords, ranks, constants, list(given), is_narrow))]
            )
        if refused:
            raise UnsupportedError(", ".join(refused))
        return keywords

    def value_of(self, attribute: AttributeProto) -> Any:
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            return self.weights.array(value)
        if attribute.type == AttributeProto.STRINGS:
            return [text(item) for item in value]
        return text(value) if attribute.type == AttributeProto.STRING else value

    def inline(
        self,
        function: FunctionProto,
        node: NodeProto,
        defaults: Iterable[AttributeProto],
        inputs: Sequence[Slot | None],
        outputs: list[Slot],
        outer: Scope,
    ) -> None:
        if len(inputs) > len(function.input) or any(node.output[len(function.output) :]):
            raise ValueError("it has more inputs or outputs than its function")
        slots: dict[str, Any] = dict.fromkeys(function.input) | dict(
            zip(function.input, inputs, strict=False)
        )
        attributes = {attribute.name: attribute for attribute in (*defaults, *node.attribute)}
        opsets = {**outer.opsets, **_opsets(function.opset_import)}
        scope = Scope(slots, outer.nodes, opsets, attributes, outer.shared, outer.owner)
        self.add_nodes(function.node, scope)
        for position, (name, inner) in enumerate(zip(node.output, function.output, strict=False)):
            if name:
                (result,) = self.look_up([inner], scope)
                if shape_of(result.type) is None:
                    result.declare(outputs[position].type or result.type)
                outputs[position] = result

    def specs(self, what: str, items: Sequence[ValueInfoProto], slots: Sequence[Any]) -> dict[str, ArraySpec]:
        specs = {}
        for item, slot in zip(items, slots, strict=True):
            kind = slot.type or item.type
            with self.refusing(f"{what} {quoted(item.name)}"):
                if (form := kind.WhichOneof("value")) not in (None, "tensor_type"):
                    raise UnsupportedError(f"{form.removesuffix('_type').replace('_', ' ')} type")
                code = kind.tensor_type.elem_type or item.type.tensor_type.elem_type
                if not code and what == "output" and self.refusals:
                    continue  # it follows from a refused node
                require_dtype_code(f"{what} {quoted(item.name)}", code)
                dtype = dtype_of(code)
                shape, declared = shape_of(kind), shape_of(item.type)
                if shape is None or (declared is not None and len(declared) == len(shape)):
                    shape = declared and tuple(
                        m if n is None else n for n, m in zip(shape or declared, declared, strict=True)
                    )
                specs[text(item.name)] = ArraySpec(shape, dtype, self.device)
        return specs


def _inputs_of(graph: GraphProto) -> list[ValueInfoProto]:
    """Older files list their weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [item for item in graph.input if item.name not in weights]


def build(weights: Weights, device: Device) -> tuple[dict[str, ArraySpec], dict[str, ArraySpec], Graph]:
    model = weights.model()
    builder, graph = _Builder(weights, model.functions, device), model.graph
    require_finite(graph.node, builder.functions)
    for what, items in (("input", graph.input), ("output", graph.output)):
        if len({item.name for item in items}) < len(items):
            raise ValueError(f"the graph lists an {what} twice")
    built = builder.graph(graph, Scope({}, [], _opsets(model.opset_import), {}, {}))
    inputs = builder.specs("input", _inputs_of(graph), built.inputs)
    outputs = builder.specs("output", graph.output, built.outputs)
    if builder.refusals:
        listed = (
            f"{what} ({'; '.join(filter(None, reasons))})" if any(reasons) else what
            for what, reasons in builder.refusals.items()
        )
        raise UnsupportedError(f"the model needs what nnops lacks: {', '.join(listed)}")
    return inputs, outputs, built
