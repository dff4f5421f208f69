"""`to_source`: the classes, the constants and `build`, as one file."""

import re
import textwrap

from ncet_dsl import layers
from ncet_dsl.errors import GraphError
from ncet_dsl.export.python_source.classes import Classes
from ncet_dsl.export.python_source.layout import INDENT, WIDTH, flat, wrapped
from ncet_dsl.export.python_source.literals import Literals, numbers
from ncet_dsl.export.python_source.moves import with_plain_moves
from ncet_dsl.export.python_source.names import Namespace, escaped, identifier, is_plain, string
from ncet_dsl.export.python_source.scopes import module_tree
from ncet_dsl.export.python_source.sizes import annotation
from ncet_dsl.export.python_source.statements import FlatCode
from ncet_dsl.export.python_source.syntax import Code, Expr, Keyword, Listing, call, template
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked

_HEADER = '''"""A network in the typed DSL of ncet-dsl. It holds no weights: load them by name.

    graph = ncet_import.load_weights(build(), model)
'''
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')


@checked
def to_source(graph: Graph) -> str:
    """Typed Python for a graph: a class for each kind of block, and a function `build()`.

    The source has the original names of the inputs, outputs and parameters, and no weights.
    `ncet_import.load_weights(build(), graph.parameters)` computes what `graph` does.

    Raises:
        ResourceLimitError: The graph holds a large constant that has no name to be loaded by.
        GraphError: The graph was pruned for a box, so its structure depends on its weights.
    """
    if graph.domain:
        raise GraphError("this graph was pruned for its present weights; write the original")
    names = Namespace.of_file()
    literals = Literals(names)
    code = FlatCode(with_plain_moves(graph), literals)
    root = module_tree(code, graph.input_names, graph.output_shapes.values())
    classes = Classes(root, graph.input_names, names)
    assert root.constructor is not None
    constants = [
        text for e, name in literals.constants.items() for text in wrapped(e, "", f"{name} = ")
    ]
    blocks = [*classes.definitions(), _build(graph, root.constructor, names.within())]
    body = "\n\n\n".join("\n".join(lines) for lines in [constants, *blocks] if lines)
    gap = "\n\n" if constants else "\n\n\n"
    return "\n".join([_docstring(graph), "", *_imports(body, literals)]) + gap + body + "\n"


def _docstring(graph: Graph) -> str:
    if not graph.parameters.fixed:
        return _HEADER + '"""'
    fixed = ", ".join(map(escaped, sorted(graph.parameters.fixed)))
    note = f"The code holds the values of these, so loading others changes nothing: {fixed}."
    lines = textwrap.wrap(note, WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n".join([_HEADER, *lines, '"""'])


def _imports(body: str, literals: Literals) -> list[str]:
    words = set(re.findall(r"(?<![\w.])\w+", _STRING.sub("", body)))
    groups = [
        ["from dataclasses import replace"] * ("replace" in words),
        ["import numpy as np"] * ("np" in words) + ["from jaxtyping import Float"],
        ["import ncet_dsl as nd", "from ncet_dsl import Ref"],
    ]
    if used := [Code(name) for name in sorted(words & {*layers.__all__}, key=_import_order)]:
        line = f"from ncet_dsl.layers import {', '.join(map(flat, used))}"
        groups[-1] += (
            [line]
            if len(line) <= WIDTH
            else wrapped(Listing((*used,)), "", "from ncet_dsl.layers import ")
        )
    for kind, name in literals.imports.items():
        alias = f" as {name}" if name != kind.__name__ else ""
        groups[-1].append(f"from {kind.__module__} import {kind.__name__}{alias}")
    return "\n\n".join("\n".join(group) for group in groups if group).splitlines()


def _import_order(name: str) -> tuple[bool, str]:
    return not name.isupper(), name.lower()


def _build(graph: Graph, model: Expr, names: Namespace) -> list[str]:
    """A root that is a `Sequential` has no signature, so its shapes are stated here."""
    is_sequential = flat(model).startswith("Sequential(")
    inputs = [Code(names.new(identifier(name, "x"))) for name in graph.input_names]
    outputs = [Code(names.new(identifier(name, "y"))) for name in graph.outputs]

    def assignment(variables: list[Code], shape_of: str, value: Expr) -> Expr:
        if is_sequential:
            return template(
                "{}: {} = {}", variables[0], annotation(graph.node(shape_of).shape), value
            )
        targets = (
            Code(", ".join(map(flat, variables))) if len(variables) <= 6 else Listing((*variables,))
        )
        return template("{} = {}", targets, value)

    lines: list[Expr] = [Code("builder = nd.Builder()"), template("model = {}", model)]
    for variable, (name, shape) in zip(inputs, graph.input_shapes.items(), strict=True):
        declared = call("builder.input", string(name), numbers(shape, "size"))
        lines.append(assignment([variable], name, declared))
    lines.append(assignment(outputs, graph.output_names[0], call("model", *inputs)))
    pairs = list(zip(graph.outputs, outputs, strict=True))
    if all(is_plain(name) for name in graph.outputs):
        built = call("builder.build", *(Keyword((variable,), name) for name, variable in pairs))
    else:
        entries = tuple(template("{}: {}", string(name), variable) for name, variable in pairs)
        built = call("builder.build", Listing(entries, "{}"))
    if graph.source_dtype != "float64":
        built = call("replace", built, Keyword((string(graph.source_dtype),), "source_dtype"))
    lines.append(template("return {}", built))
    return ["def build() -> nd.Graph:", *(text for line in lines for text in wrapped(line, INDENT))]
