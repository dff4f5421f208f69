"""`ncet-dsl inspect`."""

from argparse import Namespace
from dataclasses import asdict

import ncet_dsl as nd
from ncet_import.cli.networks import read_network
from ncet_import.cli.reports import Report, one_line


def run(options: Namespace) -> Report:
    graph = read_network(options.network, options)
    summary, obstacles = nd.summary(graph), nd.check_support(graph, "milp")
    inexact = ", ".join(f"{node.name} ({node.operator})" for node in obstacles)
    facts = {
        "inputs": ", ".join(f"{name} {shape}" for name, shape in graph.input_shapes.items()),
        "outputs": ", ".join(f"{name} {shape}" for name, shape in graph.output_shapes.items()),
        "precision": graph.source_dtype,
        "exact MILP": f"no, because of {inexact}" if obstacles else "yes",
    }
    if graph.domain:
        facts["domain"] = "only the box that it was pruned for"
    lines = [f"{label + ':':12}{one_line(fact)}" for label, fact in facts.items()]
    data = {
        "inputs": graph.input_shapes,
        "outputs": graph.output_shapes,
        "source_dtype": graph.source_dtype,
        "parameters": summary.parameters,
        "operations": summary.operations,
        "exact_milp": not obstacles,
        "inexact_nodes": [node.name for node in obstacles],
        "nodes": [
            {key: value for key, value in asdict(row).items() if key != "seconds"}
            | {"operands": graph.node(row.name).operands}
            for row in summary.rows
        ],
    }
    return Report("\n".join([*lines, "", str(summary)]), data)
