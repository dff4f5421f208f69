"""Pictures of a graph in DOT, Mermaid and SVG."""

import html
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, count, pairwise

from ncet_dsl.errors import MissingExtraError
from ncet_dsl.extras import require
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.listing import printable
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Input

_NOTEBOOK_NODES = 300
_MAX_SCOPE_DEPTH = 8
_PLAIN, _END, _STABLE = "#ffffff", "#dbe9f6", "#e2f0dd"
_UNSTABLE = ("#fee6ce", "#fdc692", "#fd9e53", "#f4752a")


@dataclass(frozen=True)
class _Box:
    key: str
    lines: tuple[str, ...]
    colour: str


@dataclass
class _Group:
    title: str
    members: list["_Box | _Group"] = field(default_factory=list)

    def inner(self, title: str) -> "_Group":
        """The group of a scope. One that was left and is entered again starts a new group.

        A module that is called twice would otherwise pull its two places together.
        """
        last = self.members[-1] if self.members else None
        if not isinstance(last, _Group) or last.title != title:
            self.members.append(last := _Group(title))
        return last


def _times(shape: tuple[int, ...]) -> str:
    return "\N{MULTIPLICATION SIGN}".join(map(str, shape)) or "scalar"


class Drawing:
    """The input-dependent nodes, grouped by scope. Constants show within their consumers."""

    def __init__(self, graph: Graph, unstable: Mapping[str, tuple[int, int]]) -> None:
        outputs = set(graph.outputs.values())
        nodes = [n for n in graph.nodes if graph.depends_on_input(n.name) or n.name in outputs]
        keys = {node.name: f"n{number}" for number, node in enumerate(nodes)}
        self.root, self._keys = _Group(""), [*keys.values(), "o0"]
        self.edges = [(keys[k], keys[n.name]) for n in nodes for k in n.operands if k in keys]
        for node in nodes:
            group, parts = self.root, filter(None, node.scope.split(".", _MAX_SCOPE_DEPTH))
            for title in accumulate(parts, "{}.{}".format):
                group = group.inner(title)
            group.members.append(_box(graph, node, keys[node.name], unstable.get(node.name)))
        for number, (name, value) in enumerate(graph.outputs.items()):
            self.root.members.append(_Box(f"o{number}", (name, "output"), _END))
            self.edges.append((keys[value], f"o{number}"))

    def _lines(
        self, box: Callable[[_Box], str], opening: Callable[[int, str], str], closing: str
    ) -> list[str]:
        numbers = count()

        def visit(group: _Group) -> Iterator[str]:
            for member in group.members:
                if isinstance(member, _Box):
                    yield box(member)
                elif len(member.members) == 1:  # a frame around one thing only adds clutter
                    yield from visit(member)
                else:
                    yield from (opening(next(numbers), member.title), *visit(member), closing)

        return list(visit(self.root))

    def dot(self) -> str:
        def text(line: str) -> str:
            # In an HTML-like label, a backslash would still start one of Graphviz's escapes.
            return html.escape(printable(line)).replace("\\", "\\\\") or " "

        def box(found: _Box) -> str:
            title, *rest = map(text, found.lines)
            details = "".join(f'<br/><font point-size="9">{line}</font>' for line in rest)
            return f'{found.key} [label=<{title}{details}>, fillcolor="{found.colour}"];'

        header = [
            'graph [fontname="Helvetica", fontsize=10, ranksep=0.25, labeljust=l, style=rounded,',
            '  color="#9aa5b1", fontcolor="#52606d", newrank=true];',
            'node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled",',
            '  color="#52606d", height=0.3, margin="0.12,0.05"];',
            'edge [color="#52606d", arrowsize=0.6];',
        ]
        body = self._lines(
            box, lambda k, title: f"subgraph cluster_{k} {{ label=<{text(title)}>;", "}"
        )
        # The heavy edges between nodes that follow each other keep the main path straight.
        steps = set(pairwise(self._keys))
        edges = [f"{a} -> {b}{' [weight=8]' * ((a, b) in steps)};" for a, b in self.edges]
        return "\n  ".join(["digraph network {", *header, *body, *edges]) + "\n}\n"

    def mermaid(self) -> str:
        def text(line: str) -> str:
            plain = printable(line)
            return "".join(c if c.isalnum() or c in " .," else f"#{ord(c)};" for c in plain)

        def box(found: _Box) -> str:
            label = "<br/>".join(map(text, found.lines))
            return f'{found.key}["{label}"]\n  style {found.key} fill:{found.colour},color:#000'

        body = self._lines(box, lambda k, title: f'subgraph s{k}["{text(title)}"]', "end")
        edges = [f"{tail} --> {head}" for tail, head in self.edges]
        return "\n  ".join(["flowchart TD", *body, *edges]) + "\n"

    def svg(self) -> str:
        network = require("pygraphviz", "plot").AGraph(string=self.dot())
        return str(network.draw(format="svg", prog="dot").decode())


def _box(graph: Graph, node: Node, key: str, unstable: tuple[int, int] | None) -> _Box:
    lines = [node.name, f"{node.operator.kind} \N{RIGHTWARDS ARROW} {_times(node.shape)}"]
    constants = [graph.constants[k] for k in node.operands if k in graph.constants]
    if constants and (len(constants) == 1 or constants[0].ndim > 1):
        first = constants[0]
        lines.append(
            f"with {first.item():.4g}" if first.size == 1 else f"weights {_times(first.shape)}"
        )
    colour = _END if isinstance(node.operator, Input) else _PLAIN
    if unstable is not None:
        switching, total = unstable
        lines.append(f"{switching} of {total} unstable")
        colour = _UNSTABLE[(switching * len(_UNSTABLE) - 1) // total] if switching else _STABLE
    return _Box(key, tuple(lines), colour)


def notebook_svg(graph: Graph) -> str | None:
    """The picture that notebooks show, or None if it is too large or cannot be drawn."""
    try:
        return Drawing(graph, {}).svg() if len(graph.nodes) <= _NOTEBOOK_NODES else None
    except MissingExtraError:
        return None
