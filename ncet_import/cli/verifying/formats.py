"""Answers in the words and the files of VNN-COMP and of the VNN-LIB standard."""

from collections.abc import Mapping
from itertools import starmap
from pathlib import Path
from typing import Literal

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import Array
from ncet_dsl.files import atomic_writer
from ncet_dsl.search.results import TIMED_OUT
from ncet_import.cli.reports import Exit
from ncet_import.cli.verifying.problems import Answer
from ncet_import.vnnlib.declarations import Variable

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


def result_text(answer: Answer) -> str:
    """The result, and after `sat` the value of every variable, in the form of the query's dialect.

    Each number reads back as the float64 that was replayed.
    """
    if answer.inputs is None or answer.outputs is None:
        return result_of(answer.verdict)
    if answer.assignments:
        return "\n".join(["sat", *starmap(_tensor, answer.assignments.items())])
    outputs = np.concatenate([np.ravel(value) for value in answer.outputs.values()])
    pairs = [
        f"({letter}_{index} {value!r})"
        for letter, values in (("X", answer.inputs), ("Y", outputs))
        for index, value in enumerate(values.tolist())
    ]
    return "sat\n(" + "\n ".join(pairs) + ")"


def _tensor(variable: Variable, values: Array) -> str:
    heading = f"{variable.name} {variable.type} [{','.join(map(str, variable.shape))}]"
    # The standard's numbers have no exponent.
    trim: Literal["-", "0"] = "-" if variable.is_integer else "0"
    return "\n".join([heading, *(np.format_float_positional(x, trim=trim) for x in values)])


def write_assignments(folder: Path, assignments: Mapping[Variable, Array]) -> None:
    """Write each variable as an ONNX `TensorProto` of its declared type, in `NAME.pb`."""
    from onnx.numpy_helper import from_array

    folder.mkdir(parents=True, exist_ok=True)
    for variable, values in assignments.items():
        # A real, or a type that NumPy lacks, is written as the float64 that was replayed.
        array = values.astype(np.sctypeDict.get(variable.type.lower(), np.float64))
        with atomic_writer(folder / f"{variable.name}.pb") as file:
            file.write(from_array(array.reshape(variable.shape), variable.name).SerializeToString())


def write_result(path: Path | None, text: str) -> None:
    """Replace the result file, if one was asked for."""
    if path is not None:
        with atomic_writer(path) as file:
            file.write(f"{text}\n".encode())
