"""Pictures and plots, with the bounds that they show."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ncet_dsl.api.bounds import Method, propagate_bounds
from ncet_dsl.errors import ArgumentError
from ncet_dsl.export.pictures import Drawing
from ncet_dsl.export.stability import unstable_units
from ncet_dsl.extras import require
from ncet_dsl.files import FilePath, as_path, atomic_writer
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.listing import printable
from ncet_dsl.options import checked
from ncet_dsl.properties.input_sets import InputSet

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = {".svg": "svg", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid", ".mermaid": "mermaid"}
_MAX_TICKS = 40


class Picture(str):
    """The text of a picture. Notebooks show an SVG inline."""

    def _repr_svg_(self) -> str | None:
        return str(self) if self.startswith("<") else None


@checked
def draw(
    graph: Graph,
    path: FilePath | None = None,
    *,
    format: Literal["svg", "dot", "mermaid"] | None = None,
    bounds: Any = None,
) -> str:
    """A picture of `graph` with its scopes grouped. SVG needs the `plot` extra.

    Args:
        graph: The graph.
        path: A file to write as well, ending in `.svg`, `.dot` or `.mmd`.
        format: By default that of `path`, or else SVG.
        bounds: Input bounds, or a result of `propagate_bounds`, to colour each node by its share
            of unstable units.
    """
    chosen = format or ("svg" if path is None else _FORMATS.get(as_path(path).suffix.lower()))
    if chosen is None:
        raise ArgumentError(f"{path} does not end in one of {list(_FORMATS)}; give format=")
    is_complete = isinstance(bounds, Mapping) and {node.name for node in graph.nodes} <= set(bounds)
    if bounds is not None and not is_complete:
        bounds = propagate_bounds(graph, bounds, method="crown")
    drawing = Drawing(graph, {} if bounds is None else unstable_units(graph, bounds))
    text = Picture(getattr(drawing, chosen)())
    if path is not None:
        with atomic_writer(path) as file:
            file.write(text.encode())
    return text


@checked
def plot_bound_widths(
    graph: Graph,
    bounds: InputSet,
    *,
    methods: Annotated[Sequence[Method], Field(min_length=1)] = ("ibp", "crown"),
) -> "Figure":
    """A Matplotlib figure of each layer's mean bound width by method. Needs the `plot` extra.

    Args:
        graph: The graph.
        bounds: The input bounds.
        methods: The methods of `propagate_bounds` to draw a line for.
    """
    figure: Figure = require("matplotlib.figure", "plot").Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    names = [node.name for node in graph.nodes if graph.depends_on_input(node.name)]
    for method in methods:
        found = propagate_bounds(graph, bounds, method=method)
        axes.plot([found[name].width.mean() for name in names], marker="o", ms=4, label=method)
    ticks = np.arange(0, len(names), -(-len(names) // _MAX_TICKS))
    labels = [printable(names[tick]) for tick in ticks]
    axes.set_xticks(ticks, labels, rotation=45, ha="right", fontsize=8, parse_math=False)
    axes.set(ylabel="mean width of the bounds", yscale="log")
    axes.grid(alpha=0.3)
    axes.legend(title="method")
    return figure
