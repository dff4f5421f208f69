"""Show what each pass does to the nodes, binaries and encoding time of the optimize.csv tasks."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tabulate import tabulate

import ncet_dsl as nd
from examples.benchmarks.measuring import timed
from examples.benchmarks.optimizers import graph_and_box
from examples.benchmarks.runner import read_folder, select
from examples.benchmarks.tasks import Maximization, read_maximizations

PASSES = (
    nd.passes.drop_dead,
    nd.passes.fold_constants,
    nd.passes.merge_common,
    nd.passes.cancel_rearrangements,
    nd.passes.recover_maximum,
    nd.passes.fold_batch_norm,
    nd.passes.fuse_affine,
    nd.passes.pool_before_relu,
)
HEADERS = ("pass", "nodes", "binaries", "nonzeros", "pass ms", "encoding ms")


def _row(graph: nd.Graph, box: nd.Bounds, repeats: int) -> list[int]:
    times = []
    for _ in range(repeats):
        copy = replace(graph)  # a copy has nothing cached
        encoding, seconds = timed(partial(nd.form_milp, copy, box, tightening="crown"))
        times.append(seconds)
    stats = encoding.stats
    nodes = sum(graph.depends_on_input(node.name) for node in graph.nodes)
    return [nodes, stats.binary_variables, stats.nonzeros, round(1e3 * min(times))]


def measure(task: Maximization, repeats: int) -> Iterator[list[object]]:
    """A row for the imported graph, and one for each pass that changes it. Big-Ms are CROWN's."""
    graph, box = graph_and_box(task)
    rewrites: dict[str, Callable[[], nd.passes.Optimized]] = {
        "none": partial(nd.passes.optimize, graph, []),
        **{rewrite.__name__: partial(nd.passes.optimize, graph, [rewrite]) for rewrite in PASSES},
        "the default passes": partial(nd.passes.optimize, graph),
        "prune_stable": partial(
            nd.passes.optimize, graph, [partial(nd.passes.prune_stable, bounds=box)]
        ),
    }
    for name, rewrite in rewrites.items():
        result, seconds = timed(rewrite)
        if result.changes or name == "none":
            *sizes, encoding = _row(result.graph, box, repeats)
            yield [name, *sizes, round(1e3 * seconds), encoding]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its table. Times are of the CPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the data folder, which holds optimize.csv")
    parser.add_argument("--only", nargs="+", default=[], help="task names, or parts of names")
    parser.add_argument("--repeats", type=int, default=3, help="encodings to take the best of")
    options = parser.parse_args(arguments)
    tasks = select(read_folder(read_maximizations, options.folder)[0], options.only)
    for task in tasks:
        table = tabulate(measure(task, max(1, options.repeats)), HEADERS, "github", intfmt=",")
        print(f"{task.name}\n\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
