"""The command line that the benchmarks share, and the loop that runs what is still missing."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from examples.benchmarks.isolation import Limits, Prepare, Task, Worker
from examples.benchmarks.records import Record, append_record, read_records

Contents = TypeVar("Contents")


def make_parser(
    description: str | None, tools: Sequence[str], time_limit: float
) -> argparse.ArgumentParser:
    """Return a parser with the flags that every benchmark has."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("folder", type=Path, help="the data folder")
    add(
        "--tools",
        nargs="+",
        choices=tools,
        default=tools,
        help="the tools to run and report",
    )
    add(
        "--only",
        nargs="+",
        default=[],
        metavar="NAME",
        help="task names, or parts of names",
    )
    add(
        "--time-limit",
        type=positive,
        default=time_limit,
        help="seconds (default: %(default)g)",
    )
    add(
        "--memory-gb",
        type=positive,
        default=4.0,
        help="memory cap (default: %(default)g)",
    )
    add(
        "--results",
        type=Path,
        metavar="FILE.jsonl",
        help="resume from this file and add to it",
    )
    add(
        "--baseline",
        type=Path,
        nargs="+",
        default=[],
        metavar="FILE.jsonl",
        help="more results to take as done; these files are only read",
    )
    add(
        "--report-only",
        action="store_true",
        help="run nothing, and report the stored results",
    )
    add("--clock", choices=("wall", "cpu"), default="wall", help="the seconds to report")
    return parser


def positive(text: str) -> float:
    """Parse a finite number above zero."""
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def read_folder(read: Callable[[Path], Contents], folder: Path) -> Contents:
    """Read the data folder, or end the program with the cause."""
    try:
        return read(folder)
    except KeyError as error:
        raise SystemExit(f"Cannot read {folder}: missing or unknown entry {error}.") from error
    except (OSError, ValueError) as error:
        raise SystemExit(f"Cannot read {folder}: {error}") from error


def select(tasks: Sequence[Task], patterns: Sequence[str]) -> list[Task]:
    """Keep the tasks that a pattern names in full or, failing that, in part."""
    names = {task.name for task in tasks}
    chosen = set() if patterns else names
    for pattern in patterns:
        matches = {pattern} & names or {name for name in names if pattern in name}
        if not matches:
            raise SystemExit(f"No task's name contains {pattern!r}.")
        chosen |= matches
    return [task for task in tasks if task.name in chosen]


def collect(
    tools: Mapping[str, Prepare[Task]],
    tasks: Sequence[Task],
    warm_up: Task,
    options: argparse.Namespace,
    check: Callable[[Task, Record], None] | None = None,
) -> list[Record]:
    """Return a record for each tool and task, running those not stored with this time limit.

    ``check`` may add to each new record before it is stored.
    """
    limits = Limits(options.time_limit, options.memory_gb * 1024)
    files = [*options.baseline, *([options.results] if options.results else [])]
    done = {
        (record.tool, record.task): record
        for file in files
        for record in read_records(file)
        if record.time_limit == limits.seconds
    }
    for tool, prepare in tools.items():
        missing = [] if options.report_only else [t for t in tasks if (tool, t.name) not in done]
        with contextlib.closing(Worker(tool, prepare, warm_up, limits)) as worker:
            for task in missing:
                record = done[tool, task.name] = worker.run(task)
                if check:
                    check(task, record)
                if options.results:
                    append_record(options.results, record)
                progress = f"{tool} {task.name}: {record.answer.status} in {record.wall:.3f} s"
                print(progress, record.answer.detail, file=sys.stderr)
    records = [done[tool, t.name] for tool in tools for t in tasks if (tool, t.name) in done]
    if not records:
        raise SystemExit(
            f"No results for these tools and tasks at a limit of {limits.seconds:g} s."
        )
    return records
