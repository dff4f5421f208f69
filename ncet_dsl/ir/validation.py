"""What makes a graph valid."""

from typing import TYPE_CHECKING

from ncet_dsl.errors import GraphError, NCETError, ShapeError
from ncet_dsl.ir.node import Node, check_constant_operands, result_shape
from ncet_dsl.ir.operator import Constant, Input, Parameter
from ncet_dsl.shapes.rules import check_shape
from ncet_dsl.source import located

if TYPE_CHECKING:
    from ncet_dsl.ir.graph import Graph


def check_name(name: object, what: str) -> str:
    """Return `name` if it can name a value."""
    if not isinstance(name, str) or not name:
        raise GraphError(f"the name of {what} must be a non-empty string, not {name!r}")
    return name


def validate(graph: "Graph") -> frozenset[str]:
    """Raise if `graph` is not valid; else give the names of its input-dependent values."""
    seen: dict[str, Node] = {}
    dependent: set[str] = set()
    for node in graph.nodes:
        try:
            _check_node(node, graph, seen, dependent)
        except NCETError as error:
            raise type(error)(located(f"node {node.name!r}: {error}", node.source)) from None
        seen[node.name] = node
        if isinstance(node.operator, Input) or not dependent.isdisjoint(node.operands):
            dependent.add(node.name)
    _check_interface(graph, seen)
    return frozenset(dependent)


def _check_node(node: Node, graph: "Graph", seen: dict[str, Node], dependent: set[str]) -> None:
    if check_name(node.name, "a node") in seen:
        raise GraphError("another node has this name")
    for operand in node.operands:
        if operand not in seen:
            raise GraphError(f"its operand {operand!r} is not an earlier node")
    operator = node.operator
    if isinstance(operator, Parameter) != (node.name in graph.parameters):
        raise GraphError("a name is in the parameter store exactly if its node is a parameter")
    if isinstance(operator, Input) and not node.operands:
        shape = check_shape(node.shape)
    elif isinstance(operator, Parameter) and not node.operands:
        shape = check_shape(graph.parameters[node.name].shape)
    elif isinstance(operator, Constant) and not node.operands:
        shape = check_shape(operator.value.shape)
    else:
        shape = result_shape(operator, [seen[operand].shape for operand in node.operands])
        check_constant_operands(operator, [name not in dependent for name in node.operands])
    if shape != node.shape:
        raise ShapeError(f"it is declared with shape {node.shape} but has {shape}")


def _check_interface(graph: "Graph", nodes: dict[str, Node]) -> None:
    inputs = [name for name, node in nodes.items() if isinstance(node.operator, Input)]
    if sorted(inputs) != sorted(graph.input_names):
        raise GraphError(f"the inputs {graph.input_names} are not the input nodes {inputs}")
    if not inputs or not graph.outputs:
        raise GraphError("a graph needs at least one input and one output")
    for name, value in graph.outputs.items():
        if value not in nodes:
            raise GraphError(f"output {name!r} refers to {value!r}, which is not a node")
        if check_name(name, "an output") != value and (name in nodes or name in graph.parameters):
            raise GraphError(f"output {name!r} has the name of another value; choose a new one")
    for name, box in graph.domain.items():
        if name not in inputs or box.shape != nodes[name].shape:
            raise GraphError(f"the domain of {name!r} does not match an input")
    for dtype in graph.source_dtype, graph.called_dtype:
        if dtype not in ("float16", "bfloat16", "float32", "float64"):
            raise GraphError(f"{dtype!r} is not a floating-point type")
