"""Decide the instances of verify.csv with ncet-dsl and with Marabou."""

import argparse
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from examples.benchmarks import verifiers
from examples.benchmarks.isolation import Prepare
from examples.benchmarks.runner import collect, make_parser, read_folder, select
from examples.benchmarks.scores import score
from examples.benchmarks.tasks import Instance, read_instances, small_instance
from examples.benchmarks.verify_report import instance_table, is_wrong, plot, report


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its report."""
    options = _parse(arguments)
    instances, expected = read_folder(read_instances, options.folder)
    instances = select(instances, options.only)
    with tempfile.TemporaryDirectory() as scratch:
        records = collect(_tools(options), instances, small_instance(Path(scratch)), options)
    scores = score(records, lambda r: is_wrong(r.answer, expected[r.task]), options.clock)
    if options.each:
        print(instance_table(scores), end="\n\n")
    print(report(scores))
    if options.plot:
        plot(scores, options.time_limit, options.plot)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser(__doc__, ("marabou", "ours"), time_limit=30.0)
    parser.add_argument(
        "--arithmetic",
        nargs="+",
        choices=("real", "float32"),
        default=["real"],
        help="run ours in each of these",
    )
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="plot decided against time")
    parser.add_argument("--each", action="store_true", help="also print a row for each instance")
    return parser.parse_args(arguments)


def _tools(options: argparse.Namespace) -> dict[str, Prepare[Instance]]:
    tools: dict[str, Prepare[Instance]] = {}
    if "marabou" in options.tools:
        tools["marabou"] = verifiers.marabou
    if "ours" in options.tools and "real" in options.arithmetic:
        tools["ours"] = partial(verifiers.ours, workers=1)
    if "ours" in options.tools and "float32" in options.arithmetic:
        tools["ours, float32"] = partial(verifiers.ours, workers=1, float32=True)
    return tools


if __name__ == "__main__":
    main()
