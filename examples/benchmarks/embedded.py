"""Solve the problems of embedded/tasks.csv with ncet-dsl, ncet and OMLT."""

import argparse
import csv
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from examples.benchmarks import embedded_tools
from examples.benchmarks.embedded_tools import RELATIVE_GAP, EmbeddedProblem
from examples.benchmarks.isolation import Prepare
from examples.benchmarks.records import Answer, Record
from examples.benchmarks.runner import collect, make_parser, read_folder, select
from examples.benchmarks.scores import Score, markdown_table, score, tally

TOOLS: dict[str, Prepare[EmbeddedProblem]] = {
    "ncet": embedded_tools.ncet,
    "omlt": embedded_tools.omlt,
    "solve": embedded_tools.ours,
}
SHORTER_LIMITS = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
"""Solvers do not say when they found a point, so each task is run again with these limits."""


def read_problems(folder: Path) -> list[EmbeddedProblem]:
    """Read ``embedded/tasks.csv``."""
    with (folder / "embedded" / "tasks.csv").open(encoding="utf-8-sig", newline="") as file:
        return [
            EmbeddedProblem(row["name"], folder / "embedded", row) for row in csv.DictReader(file)
        ]


def is_good(answer: Answer, best_known: float) -> bool:
    """Whether the point is feasible in the replay, and within the gap of the best known."""
    return answer.replayed is not None and answer.replayed <= best_known + RELATIVE_GAP * abs(
        best_known
    )


def is_wrong(answer: Answer, best_known: float) -> bool:
    """Whether a feasible point contradicts the bound, or an optimum fails its replay."""
    is_beaten = answer.bound is not None and answer.bound > best_known + 1e-6 * abs(best_known)
    return is_beaten or (answer.status == "optimal" and answer.replayed is None)


def first_good_seconds(
    record: Record, task: EmbeddedProblem, warm_up: EmbeddedProblem, options: argparse.Namespace
) -> float | None:
    """The time of the first run, in order of their limits, that gives a good point."""
    best_known = float(task.row["best_known"])
    if not is_good(record.answer, best_known):
        return None
    for limit in (limit for limit in SHORTER_LIMITS if limit < record.wall):
        shorter = argparse.Namespace(**{**vars(options), "time_limit": limit})
        (again,) = collect({record.tool: TOOLS[record.tool]}, [task], warm_up, shorter)
        if is_good(again.answer, best_known):
            return again.wall
    return record.wall


def outcome(judged: Score) -> str:
    """The seconds to a proof, or else the gap that was left."""
    answer = judged.record.answer
    if judged.solved or judged.wrong or answer.status not in ("feasible", "unknown"):
        return judged.outcome + " s" * judged.solved
    if answer.replayed is None or answer.bound is None:
        return "no point"
    return f"gap {(answer.replayed - answer.bound) / abs(answer.replayed):.1%}"


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its report."""
    options = make_parser(__doc__, tuple(TOOLS), time_limit=30.0).parse_args(arguments)
    every = read_folder(read_problems, options.folder)
    tasks, warm_up = select(every, options.only), replace(every[0], most_seconds=1.0)
    best_known = {task.name: float(task.row["best_known"]) for task in tasks}
    records = collect({name: TOOLS[name] for name in options.tools}, tasks, warm_up, options)
    scores = score(records, lambda r: is_wrong(r.answer, best_known[r.task]), options.clock)
    rows = []
    for task in tasks:
        judged = [by_task[task.name] for by_task in scores.values()]
        firsts = [first_good_seconds(s.record, task, warm_up, options) for s in judged]
        times = ["none" if seconds is None else f"{seconds:.2g} s" for seconds in firsts]
        rows.append([f"`{task.name}`", *times, *map(outcome, judged)])
    header = [f"`{tool}`: {column}" for column in ("good point", "proof") for tool in scores]
    print(markdown_table(["Task", *header], rows), end="\n\n")
    for tool, by_task in scores.items():
        print(tally(tool, by_task, "proves"))


if __name__ == "__main__":
    main()
