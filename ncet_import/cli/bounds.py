"""`ncet-dsl bounds`."""

from argparse import Namespace
from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np
from tabulate import tabulate

import ncet_dsl as nd
from ncet_import.cli.boxes import required_box
from ncet_import.cli.networks import read_network
from ncet_import.cli.reports import Report, one_line

_LISTED_ELEMENTS = 100
_DIGITS = 7


def run(options: Namespace) -> Report:
    graph = read_network(options.network, options)
    box = required_box(graph, options)
    found = nd.propagate_bounds(graph, box, options.method, arithmetic=options.arithmetic)
    inner = [node.name for node in graph.nodes if options.all and graph.depends_on_input(node.name)]
    shown = {name: found[name] for name in inner if name not in graph.outputs}
    shown |= {name: found[name] for name in graph.output_names}
    rows = [
        row
        for name, bounds in shown.items()
        for row in _rows(one_line(name), bounds, by_element=name in graph.outputs)
    ]
    alignment = ("left", "right", "right", "right")
    headers = ("value", "lower", "upper", "mean width")
    ends = {name: {"lower": bounds.lower, "upper": bounds.upper} for name, bounds in shown.items()}
    return Report(
        tabulate(rows, headers, disable_numparse=True, colalign=alignment),
        {"method": options.method, "arithmetic": options.arithmetic, "bounds": ends},
    )


def _rows(name: str, bounds: nd.Bounds, *, by_element: bool) -> Iterator[tuple[str, ...]]:
    if by_element and bounds.shape and bounds.lower.size <= _LISTED_ELEMENTS:
        for index in np.ndindex(bounds.shape):
            element = nd.Bounds(bounds.lower[index], bounds.upper[index])
            yield f"{name}{list(index)}", *outward(element), f"{element.width:.4g}"
    else:
        yield f"{name} {bounds.shape}", *outward(bounds), f"{bounds.width.mean():.4g}"


def outward(bounds: nd.Bounds) -> tuple[str, str]:
    """The lowest and the highest end as text, rounded so that they are still bounds."""
    lower = Context(_DIGITS, ROUND_FLOOR).create_decimal(float(bounds.lower.min()))
    upper = Context(_DIGITS, ROUND_CEILING).create_decimal(float(bounds.upper.max()))
    return f"{lower:g}", f"{upper:g}"
