"""Bound the objectives of optimize.csv by each method, beside auto_LiRPA's bounds.csv."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import get_args

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import ncet_dsl as nd
from examples.benchmarks.measuring import cpu_seconds, timed
from examples.benchmarks.optimizers import graph_and_box
from examples.benchmarks.plain_layers import plain_layers
from examples.benchmarks.runner import read_folder, select
from examples.benchmarks.scores import listing, markdown_table
from examples.benchmarks.tasks import Maximization, read_maximizations, read_reference_bounds
from ncet_dsl.api.bounds import Method

TIE = 1e-8
"""The relative precision of bounds.csv."""
COLUMNS = {"crown": "crown", "alpha-crown": "alpha_crown"}


@dataclass(frozen=True)
class Measurement:
    """One method on one task. `cost` is its time in float64 forward passes of torch."""

    bound: float
    seconds: float
    cost: float


def measure(
    task: Maximization, methods: Sequence[Method], time_limit: float
) -> dict[str, Measurement]:
    """Time each method through `output_bounds`, in turn with the forward pass."""
    graph, box = graph_and_box(task)
    module, plain_shape = plain_layers(task.network)
    forward = partial(module.double(), torch.from_numpy(task.lower).reshape(1, *plain_shape))
    found: dict[str, Measurement] = {}
    for method in methods:
        bound = partial(nd.output_bounds, graph, box, task.c, method, time_limit=time_limit)
        bounds, first = timed(bound)
        # A quick call is repeated, as the first one also lowers the graph.
        with torch.no_grad():
            times = [
                (first if first > 1 else cpu_seconds(bound), cpu_seconds(forward, 20))
                for _ in range(7 if first < 0.5 else 1)
            ]
        ours, theirs = np.median(times, axis=0)
        found[method] = Measurement(float(bounds.upper), ours, ours / theirs)
    return found


def comparison(method: str, ours: dict[str, float], theirs: dict[str, float]) -> str:
    """On how many tasks our bound is as tight as the reference's, and tighter."""
    gains = {
        task: (theirs[task] - bound) / abs(theirs[task])
        for task, bound in ours.items()
        if not np.isnan(theirs[task])
    }
    looser = [task for task, gain in gains.items() if gain < -TIE]
    return (
        f"{method}: at least as tight as auto_LiRPA on {len(gains) - len(looser)} of {len(gains)}, "
        f"tighter on {sum(gain > TIE for gain in gains.values())}. Looser on: {listing(looser)}."
    )


def report(
    results: dict[str, dict[str, Measurement]],
    reference: dict[str, dict[str, float]],
    best_known: dict[str, float],
) -> str:
    """A table of bounds, a table of times, and how they compare with the reference."""
    methods = list(next(iter(results.values())))
    tightness = markdown_table(
        ["task", "best known", *methods, *(f"auto_LiRPA {method}" for method in COLUMNS)],
        [
            [task, f"{best_known[task]:.7g}"]
            + [f"{found.bound:.7g}" for found in row.values()]
            + [f"{reference[task][column]:.7g}" for column in COLUMNS.values()]
            for task, row in results.items()
        ],
    )
    times = markdown_table(
        ["task", *(f"{method}, ms (passes)" for method in methods), "auto_LiRPA crown, passes"],
        [
            [task]
            + [f"{1e3 * found.seconds:.1f} ({found.cost:.0f})" for found in row.values()]
            + [f"{reference[task]['crown_cost']:.0f}"]
            for task, row in results.items()
        ],
    )
    lines = [
        comparison(
            method,
            {task: row[method].bound for task, row in results.items()},
            {task: reference[task][column] for task in results},
        )
        for method, column in COLUMNS.items()
        if method in methods
    ]
    if "crown" in methods:
        shares = [row["crown"].cost / reference[t]["crown_cost"] for t, row in results.items()]
        lines.append(f"crown costs {geometric_mean(shares):.2f} of auto_LiRPA's (geometric mean).")
    wrong = [
        task
        for task, row in results.items()
        # The best known values have seven digits.
        if min(found.bound for found in row.values())
        < best_known[task] - 1e-6 * abs(best_known[task])
    ]
    lines.append(f"Bounds below a known value: {listing(wrong)}.")
    return "\n\n".join([tightness, times, "\n".join(lines)])


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark on one thread and print its report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the data folder")
    parser.add_argument("--only", nargs="+", default=[], help="names of tasks, or parts of names")
    parser.add_argument("--methods", nargs="+", choices=get_args(Method), default=get_args(Method))
    parser.add_argument("--time-limit", type=float, default=30.0, help="seconds for each call")
    options = parser.parse_args(arguments)
    tasks, best_known = read_folder(read_maximizations, options.folder)
    reference = read_folder(read_reference_bounds, options.folder)
    torch.set_num_threads(1)
    with threadpool_limits(1):
        results = {
            task.name: measure(task, options.methods, options.time_limit)
            for task in select(tasks, options.only)
        }
    print(report(results, reference, best_known))


if __name__ == "__main__":
    main()
