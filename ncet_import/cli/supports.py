"""`ncet-dsl supports`: the questions that the VNN-LIB standard lets other tools ask."""

from argparse import Namespace
from collections.abc import Callable

from ncet_import.cli.reports import Report


def _opset_versions() -> list[str]:
    from ncet_import.onnx_reader.model.simplification import NEWEST_OPSET, OLDEST_OPSET

    return [str(OLDEST_OPSET), str(NEWEST_OPSET)]


def _operators() -> list[str]:
    from ncet_import.onnx_reader.conversion import walk  # noqa: F401  (it fills the table)
    from ncet_import.onnx_reader.nodes.registry import CONVERTERS

    return sorted(CONVERTERS)


CAPABILITIES: dict[str, list[str] | Callable[[], list[str]]] = {
    "onnx-opset-versions": _opset_versions,
    "onnx-element-types": ["real"],  # the standard keeps float32 for tools that model its rounding
    "onnx-operators": _operators,
    "vnnlib-versions": ["1.0", "2.0"],
    "hidden-node-theories": ["NH", "H"],
    "multiple-input-output-theories": ["SIO", "MIO"],
    "multiple-network-theories": ["SNET", "MENET", "MINET", "MNET"],
    "multiple-node-comparison-theories": ["SNC", "MNC"],
    "arithmetic-complexity-theories": ["BND", "OUTC", "LIN", "POLY"],
    "optimised-disjunctive-reasoning": ["true"],
    "serialise-assignments": ["true"],
}


def run(options: Namespace) -> Report:
    answer = CAPABILITIES[options.question]
    items = answer() if callable(answer) else answer
    return Report("\n".join(items), {options.question: items})
