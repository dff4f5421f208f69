"""Bringing a model into the plain form that is converted: no functions, sorted, no dead nodes."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx
from google.protobuf.message import Message

from ncet_dsl.errors import FormatError, UnsupportedOperatorError
from ncet_import.onnx_reader.model.files import all_nodes
from ncet_import.onnx_reader.model.limits import MAX_FUNCTION_DEPTH, MAX_NODES
from ncet_import.onnx_reader.model.outputs import choose_outputs

OLDEST_OPSET = 7
NEWEST_OPSET = 29
STANDARD_DOMAINS = ("", "ai.onnx")


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard operators."""
    versions = {entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS}
    if len(versions) > 1:
        raise FormatError(f"the model declares several opsets: {sorted(versions)}")
    newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    version: int = max(versions, default=newest)
    if not OLDEST_OPSET <= version <= newest:
        raise UnsupportedOperatorError(
            f"opset {version} is not implemented, only {OLDEST_OPSET} to {newest}. Export the "
            "model again, or convert it with onnx.version_converter."
        )
    return version


def simplified(model: onnx.ModelProto, outputs: Sequence[str] | None) -> onnx.ModelProto:
    """The model of the chosen outputs, with only the nodes that they need. May change `model`."""
    _check_text(model)
    if _expanded_count(model) > MAX_NODES:
        raise FormatError(f"the model is past the limit of {MAX_NODES:,} nodes")
    if model.functions:
        model = _inlined(model)
    graph = model.graph
    if graph.sparse_initializer:
        raise UnsupportedOperatorError("sparse initializers are not implemented: store them dense")
    choose_outputs(graph, outputs)
    if not any(entry.domain in STANDARD_DOMAINS for entry in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid("", OLDEST_OPSET))
    order = _needed_nodes(graph)
    if order != list(range(len(graph.node))):
        nodes = [graph.node[index] for index in order]
        graph.ClearField("node")
        graph.node.extend(nodes)
    return model


def _check_text(message: Message) -> None:
    """Protobuf hands out names that are not UTF-8 as bytes, which nothing else expects."""
    texts: list[str | bytes] = []
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy the weights
        texts.append(message.name)
    else:
        for field, value in message.ListFields():
            if field.type == field.TYPE_MESSAGE:
                for part in [value] if isinstance(value, Message) else value:
                    _check_text(part)
            elif field.type == field.TYPE_STRING and field.name != "doc_string":
                texts.extend([value] if isinstance(value, str | bytes) else value)
    for text in texts:
        if not isinstance(text, str):
            raise FormatError(f"the model is damaged: the name {text!r:.80} is not UTF-8")


def _expanded_count(model: onnx.ModelProto) -> int:
    """The number of nodes once local functions are inlined."""
    functions = {(entry.domain, entry.name, entry.overload): entry for entry in model.functions}
    counts: dict[tuple[str, str, str], int] = {}

    def count(node: onnx.NodeProto, depth: int) -> int:
        key = node.domain, node.op_type, node.overload
        if key in functions and key not in counts:
            if depth == MAX_FUNCTION_DEPTH:
                raise FormatError(f"functions nest past the limit of {MAX_FUNCTION_DEPTH} levels")
            counts[key] = 1 + sum(count(part, depth + 1) for part in all_nodes(functions[key].node))
        return counts.get(key, 1)

    return sum(count(node, 0) for node in all_nodes(model.graph.node))


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnx.inliner import inline_local_functions

    try:
        return inline_local_functions(model, convert_version=True)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise FormatError(f"the model's functions cannot be inlined: {error}") from None


def names_used(graph: onnx.GraphProto) -> set[str]:
    """The values that are outputs or operands."""
    read = {name for node in graph.node for name in _names_read(node)}
    return read | {output.name for output in graph.output}


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """The values that a node or its subgraphs read."""
    for part in all_nodes([node]):
        yield from filter(None, part.input)
        for attribute in part.attribute:
            yield from (output.name for output in attribute.g.output)


def _needed_nodes(graph: onnx.GraphProto) -> list[int]:
    """The positions of the nodes that the outputs depend on, in an order that can be run."""
    given = {value.name for value in (*graph.input, *graph.initializer)}
    producers: dict[str, int] = {}
    for index, node in enumerate(graph.node):
        for name in filter(None, node.output):
            if name in producers or name in given:
                raise FormatError(f"the model is damaged: it defines {name!r} twice")
            producers[name] = index
    needs: dict[int, list[int]] = {}
    pending = [producers[output.name] for output in graph.output if output.name in producers]
    while pending:
        index = pending.pop()
        if index not in needs:
            read = _names_read(graph.node[index])
            needs[index] = [producers[name] for name in read if name in producers]
            pending.extend(needs[index])
    if all(earlier < index for index, needed in needs.items() for earlier in needed):
        return sorted(needs)
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError:
        raise FormatError("the model is damaged: its nodes form a cycle") from None
