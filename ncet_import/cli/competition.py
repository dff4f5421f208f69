"""Verdicts in the words and the result file of VNN-COMP."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import Array
from ncet_dsl.files import atomic_writer
from ncet_dsl.solving.results import TIMED_OUT
from ncet_import.cli.reports import Exit

STATUSES = {
    "unsat": "holds",
    "sat": "violated",
    "timeout": "unknown",
    "unknown": "unknown",
    "error": "error",
}
"""The status that each of the competition's results stands for."""
EXIT_CODES = {
    "error": Exit.BAD_INPUT,
    "violated": Exit.VIOLATED,
    "unknown": Exit.UNKNOWN,
    "holds": Exit.OK,
}
"""Of several instances, the status that comes first here gives the code."""


def result_of(verdict: nd.Verdict) -> str:
    """The competition's word for a verdict."""
    if verdict.status == "unknown":
        return "timeout" if TIMED_OUT in verdict.reason else "unknown"
    return "sat" if verdict.status == "violated" else "unsat"


def result_text(graph: nd.Graph, verdict: nd.Verdict) -> str:
    """The result, and after `sat` the value of every variable."""
    if verdict.counterexample is None:
        return result_of(verdict)
    inputs = {name: verdict.counterexample[name] for name in graph.input_names}
    pairs = [*_assignments("X", inputs), *_assignments("Y", graph.run(inputs))]
    return "sat\n(" + "\n ".join(pairs) + ")"


def _assignments(letter: str, values: Mapping[str, Array]) -> list[str]:
    flat = np.concatenate([np.ravel(value) for value in values.values()])
    return [f"({letter}_{index} {value!r})" for index, value in enumerate(flat.tolist())]


def write_result(path: Path | None, text: str) -> None:
    """Replace the result file, if one was asked for."""
    if path is not None:
        with atomic_writer(path) as file:
            file.write(f"{text}\n".encode())
