"""A graph as readable text."""

from dataclasses import MISSING
from typing import TYPE_CHECKING

import numpy as np

from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Input, Parameter

if TYPE_CHECKING:
    from ncet_dsl.ir.graph import Graph

_PER_AXIS = {"kernel", "stride", "padding", "dilation", "output_padding"}
_USUAL = {"padding": 0, "dilation": 1, "groups": 1, "output_padding": 0, "ceil_mode": False}
_WIDEST_COLUMN = 40


def printable(name: str) -> str:
    """`name`, with line breaks and control characters spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def _collapsed(value: object) -> object:
    """The one number that nested tuples are filled with, or else the value."""
    if isinstance(value, tuple) and len(found := set(map(_collapsed, value))) == 1:
        return only if isinstance(only := found.pop(), int) else value
    return value


def _brief(value: object) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    return str(value.tolist()) if value.size <= 4 else f"<array {value.shape}>"


def call_text(node: Node) -> str:
    """The operator with its operands and the attributes that are not at their defaults."""
    values = {
        k: _collapsed(v) if k in _PER_AXIS else v for k, v in node.operator.attributes.items()
    }
    # A dataclass keeps each field's default on the class.
    attributes = [
        f"{key}={_brief(value)}"
        for key, value in values.items()
        if isinstance(value, np.ndarray)
        or value != _USUAL.get(key, getattr(type(node.operator), key, MISSING))
    ]
    return printable(f"{node.operator.kind}({', '.join([*node.operands, *attributes])})")


def listing(graph: "Graph") -> str:
    """One line for each input, node, output and parameter, with its shape."""
    rows = [("input", name, shape, "") for name, shape in graph.input_shapes.items()]
    computed = (node for node in graph.nodes if not isinstance(node.operator, Input | Parameter))
    rows += [("", node.name, node.shape, f"= {call_text(node)}") for node in computed]
    rows += [
        ("output", name, graph.node(name).shape, f"= {printable(value)}" if name != value else "")
        for name, value in graph.outputs.items()
    ]
    rows += [("param", name, value.shape, "") for name, value in graph.parameters.items()]
    cells = [(role, printable(name), str(shape), text) for role, name, shape, text in rows]
    names, shapes = (
        min(_WIDEST_COLUMN, max(len(row[column]) for row in cells)) for column in (1, 2)
    )
    lines = [f"{a:6} {b:{names}}  {c:{shapes}}  {d}".rstrip() for a, b, c, d in cells]
    return "\n".join(lines + ["valid only on the box that it was pruned for"] * bool(graph.domain))
