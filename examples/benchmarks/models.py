"""Count the PyTorch models of a file that each tool encodes right, refuses, or gets wrong.

The file defines the dicts ``CASES`` (piecewise linear) and ``REFUSE`` (no exact MILP exists). Each
entry is a function that returns a module and the per-sample shape of each input. It is run as code.
"""

import argparse
import runpy
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tabulate import tabulate
from torch.utils._pytree import tree_leaves

from examples.benchmarks.isolation import Limits, Solve, Worker
from examples.benchmarks.models_tools import TOOLS, Array, Probe, Shapes, examples_for
from examples.benchmarks.records import Answer

POINTS = 3
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Model:
    """An entry of a file's table. With no file, a linear layer to warm a tool up on."""

    name: str
    table: str = "CASES"
    file: Path | None = None

    def build(self) -> tuple[torch.nn.Module, Shapes]:
        if self.file is None:
            return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU()).eval(), [(2,)]
        module, shapes = tables(self.file)[self.table][self.name]()
        return module, shapes


@cache
def tables(file: Path) -> dict[str, dict[str, Any]]:
    """The file's ``CASES`` and ``REFUSE``."""
    names = runpy.run_path(str(file))
    return {table: names.get(table, {}) for table in ("CASES", "REFUSE")}


def prepare(tool: str, model: Model) -> Solve:
    """The tool's turn on one model. Any error counts as a refusal, since it is not silent."""

    def judge(_: float) -> Answer:
        warnings.simplefilter("ignore")
        module, shapes = model.build()
        try:
            probe = TOOLS[tool](module, shapes)
            if model.table == "REFUSE":
                return Answer(status="wrong")
            return Answer(status="right" if agrees(probe, *model.build()) else "wrong")
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            return Answer(status="refused", detail=f"{type(error).__name__}: {error}"[:200])

    return judge


def agrees(probe: Probe, module: torch.nn.Module, shapes: Shapes) -> bool:
    """Whether, at random inputs, the MILP's least and greatest objective both equal torch's."""
    random = np.random.default_rng(0)
    for _ in range(POINTS):
        inputs = examples_for(module, shapes)
        for x in inputs:
            x.copy_(torch.tensor(random.uniform(-1, 1, x.shape)))
        point = flat(inputs)
        with torch.no_grad():
            expected = flat(tree_leaves(module(*inputs)))
        c = random.normal(size=expected.size)
        allowed = TOLERANCE * max(1.0, float(abs(c) @ abs(expected)))
        if not all(abs(probe(point, side) - side @ expected) <= allowed for side in (c, -c)):
            return False
    return True


def flat(tensors: Sequence[torch.Tensor]) -> Array:
    return np.concatenate([tensor.double().numpy().ravel() for tensor in tensors])


def report(answers: dict[str, dict[Model, Answer]]) -> str:
    """A row for each tool, and the names of the models that it got wrong."""
    columns = [("CASES", "right"), ("CASES", "refused"), ("CASES", "wrong")]
    columns += [("REFUSE", "refused"), ("REFUSE", "wrong")]
    rows, notes = [], []
    for tool, found in answers.items():
        counts = Counter((model.table, answer.status) for model, answer in found.items())
        rows.append([tool, *(counts[column] for column in columns)])
        for status in ("wrong", "timeout", "memory", "error"):
            if names := [model.name for model, answer in found.items() if answer.status == status]:
                notes.append(f"{tool}, {status}: {', '.join(names)}")
    headings = ["tool", *(f"{table}: {status}" for table, status in columns)]
    return "\n".join([tabulate(rows, headings, "github"), "", *notes])


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a Python file of models")
    parser.add_argument("--tools", nargs="+", choices=list(TOOLS), default=list(TOOLS))
    parser.add_argument("--verbose", action="store_true", help="print each answer, with its cause")
    options = parser.parse_args(arguments)
    if not options.file.is_file():
        parser.error(f"there is no file {options.file}")
    models = [
        Model(name, table, options.file)
        for table, entries in tables(options.file).items()
        for name in entries
    ]
    answers: dict[str, dict[Model, Answer]] = {tool: {} for tool in options.tools}
    for tool, found in answers.items():
        worker = Worker(tool, partial(prepare, tool), Model("warm-up"), Limits(60.0, 4096.0))
        try:
            for model in models:
                found[model] = answer = worker.run(model).answer
                if options.verbose:
                    print(tool, model.name, answer.status, " ".join(answer.detail.split()))
        finally:
            worker.close()
    print(report(answers))


if __name__ == "__main__":
    main()
