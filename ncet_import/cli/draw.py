"""`ncet-dsl draw`."""

from argparse import Namespace

import ncet_dsl as nd
from ncet_import.cli.boxes import read_box
from ncet_import.cli.networks import read_network, refuse_overwriting
from ncet_import.cli.reports import Report


def run(options: Namespace) -> Report:
    path = options.output
    refuse_overwriting(path, options.network, options.box)
    graph = read_network(options.network, options)
    box = read_box(graph, options)
    if path is None:
        picture = nd.draw(graph, format=options.format or "dot", bounds=box)
        return Report(picture, {"picture": picture})
    nd.draw(graph, path, format=options.format, bounds=box)
    return Report(f"wrote {path}", {"output": str(path)})
