"""Decide the competition's instances, beside the times that were recorded for alpha-beta-CROWN."""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from examples.benchmarks import verifiers
from examples.benchmarks.records import Answer, Record
from examples.benchmarks.runner import collect, make_parser, read_folder, select
from examples.benchmarks.scores import Score, Scores, markdown_table, score, speed_up, tally
from examples.benchmarks.tasks import read_instances, read_winner_seconds, small_instance
from examples.benchmarks.verify_report import family, instance_table, is_wrong, plot

PEER = "alpha-beta-CROWN"
HELD_OUT = (2, 4)
"""The places, within each family, of the instances on which nothing is tuned."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its report."""
    options = _parse(arguments)
    instances, expected = read_folder(read_instances, options.folder)
    recorded = read_folder(read_winner_seconds, options.folder)
    tools, chosen = {"ours": partial(verifiers.ours, workers=1)}, select(instances, options.only)
    with tempfile.TemporaryDirectory() as scratch:
        records = collect(tools, chosen, small_instance(Path(scratch)), options)
    ours = score(records, lambda r: is_wrong(r.answer, expected[r.task]), options.clock)["ours"]
    peer = {
        name: _recorded(name, expected[name], recorded[name], options.time_limit) for name in ours
    }
    scores = {"ours": ours, PEER: peer}
    if options.each:
        print(instance_table(scores), end="\n\n")
    both = [name for name in ours if ours[name].solved and peer[name].solved]
    print(_family_table(scores, _held_out(list(expected))), end="\n\n")
    print(tally("ours", ours, "decides"))
    print(f"- Where both decide, `ours` against `{PEER}`: {speed_up(ours, peer, both)}.")
    if options.plot:
        plot(scores, options.time_limit, options.plot)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = make_parser(__doc__, ("ours",), time_limit=30.0)
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="plot decided against time")
    parser.add_argument("--each", action="store_true", help="also print a row for each instance")
    return parser.parse_args(arguments)


def _recorded(name: str, verdict: str, seconds: float | None, time_limit: float) -> Score:
    """The peer's score. Any time that was recorded counts as decided, even just past the limit."""
    answer = Answer(status="timeout" if seconds is None else verdict)
    taken = time_limit if seconds is None else min(seconds, time_limit)
    record = Record(
        tool=PEER,
        task=name,
        time_limit=time_limit,
        wall=taken,
        cpu=taken,
        peak_mb=0,
        answer=answer,
    )
    return Score(record, wrong=False, solved=seconds is not None, seconds=taken)


def _held_out(names: Sequence[str]) -> set[str]:
    families = [family(name) for name in names]
    return {name for k, name in enumerate(names) if families[:k].count(families[k]) in HELD_OUT}


def _family_table(scores: Mapping[str, Scores], held_out: set[str]) -> str:
    names = list(scores["ours"])
    groups = {f"`{f}`": [n for n in names if family(n) == f] for f in map(family, names)}
    header = [f"`{tool}`, {part}" for part in ("tuned on", "held out") for tool in scores]
    rows = [
        [label]
        + [
            sum(results[name].solved for name in members if (name in held_out) == is_held_out)
            for is_held_out in (False, True)
            for results in scores.values()
        ]
        for label, members in (groups | {"All": names}).items()
    ]
    return markdown_table(["Family", *header], rows)


if __name__ == "__main__":
    main()
