"""Solve the tasks of optimize.csv with ncet-dsl, ncet and OMLT."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from examples.benchmarks import optimizers
from examples.benchmarks.isolation import Prepare
from examples.benchmarks.optimize_report import is_wrong, report
from examples.benchmarks.records import Record
from examples.benchmarks.runner import collect, make_parser, read_folder, select
from examples.benchmarks.scores import score
from examples.benchmarks.tasks import (
    Maximization,
    read_maximizations,
    small_maximization,
)

TOOLS: dict[str, Prepare[Maximization]] = {
    "ncet": optimizers.ncet,
    "omlt": optimizers.omlt,
    "plain": optimizers.plain,
    "maximize": optimizers.maximize,
}


def replay(task: Maximization, record: Record) -> None:
    """Note the objective that ONNX Runtime gives at the reported point, moved into the box."""
    # Not imported at the top, where it would count towards every tool's memory.
    from examples.benchmarks.reference import Reference

    if record.answer.point is not None:
        point = np.clip(record.answer.point, task.lower, task.upper)
        record.answer.replayed = float(task.c @ Reference(task.network)(point))


def main(
    arguments: Sequence[str] | None = None,
    offered: Mapping[str, Prepare[Maximization]] = TOOLS,
    description: str | None = __doc__,
) -> None:
    """Run the benchmark and print its report."""
    options = make_parser(description, tuple(offered), time_limit=60.0).parse_args(arguments)
    tasks, best_known = read_folder(read_maximizations, options.folder)
    tasks = select(tasks, options.only)
    tools = {name: offered[name] for name in options.tools}
    with tempfile.TemporaryDirectory() as scratch:
        records = collect(tools, tasks, small_maximization(Path(scratch)), options, replay)
    scores = score(records, lambda r: is_wrong(r.answer, best_known[r.task]), options.clock)
    print(report(scores, best_known))


if __name__ == "__main__":
    main()
