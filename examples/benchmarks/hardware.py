"""Decide the instances of a verify.csv on one core, and again with more workers or on a GPU."""

import argparse
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from examples.benchmarks import verifiers
from examples.benchmarks.runner import collect, make_parser, read_folder, select
from examples.benchmarks.scores import common_tasks, score, speed_up, tally
from examples.benchmarks.tasks import read_instances, small_instance
from examples.benchmarks.verify_report import instance_table, is_wrong

ONE_CORE = "ours"
LONG_SECONDS = 5.0


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its report."""
    options = _parse(arguments)
    instances, expected = read_folder(read_instances, options.folder)
    name = options.device or f"ours, {options.workers} workers"
    more = (
        {"workers": 1, "device": options.device} if options.device else {"workers": options.workers}
    )
    tools = {ONE_CORE: partial(verifiers.ours, workers=1), name: partial(verifiers.ours, **more)}
    with tempfile.TemporaryDirectory() as scratch:
        warm_up = small_instance(Path(scratch))
        records = collect(tools, select(instances, options.only), warm_up, options)
    scores = score(records, lambda r: is_wrong(r.answer, expected[r.task]), options.clock)
    alone, helped = scores[ONE_CORE], scores[name]
    tasks = common_tasks(alone, helped)
    long = [task for task in tasks if alone[task].seconds > LONG_SECONDS]
    if long:
        print(instance_table({k: {t: v[t] for t in long} for k, v in scores.items()}), end="\n\n")
    for tool, results in scores.items():
        print(tally(tool, results, "decides"))
    for side, is_long in ("over", True), ("up to", False):
        both = [t for t in tasks if alone[t].solved and (t in long) == is_long]
        print(f"- Where one core takes {side} {LONG_SECONDS:g} s: {speed_up(helped, alone, both)}.")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser(__doc__, (ONE_CORE,), time_limit=30.0)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--workers", type=int, default=2, help="how many (default: %(default)s)")
    choice.add_argument("--device", metavar="NAME", help="a GPU such as cuda, in their place")
    options = parser.parse_args(arguments)
    if options.workers < 2:
        parser.error("--workers must be at least 2")
    return options


if __name__ == "__main__":
    main()
