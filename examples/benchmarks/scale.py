"""Time building, querying, editing and saving a short and a long chain of nodes."""

import argparse
import gc
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from tabulate import tabulate

import ncet_dsl as nd
from examples.benchmarks.measuring import cpu_seconds
from ncet_dsl import compose, edit, passes, query

Work = Callable[[nd.Graph], object]


def chain(nodes: int) -> nd.Graph:
    """Linear layers and ReLUs in turn, each layer with its weight: `nodes` nodes in all."""
    b = nd.Builder()
    value = b.input("x", (4,))
    for number in range(nodes // 3):
        value = nd.relu(nd.linear(value, b.param(f"w{number}", (4, 4), np.eye(4))))
    return b.build(y=value)


def _middle(graph: nd.Graph) -> str:
    names = query.find(graph, operator="relu")
    return names[len(names) // 2]


def _edit_every_layer(graph: nd.Graph) -> nd.Graph:
    transaction = edit.Transaction(graph)
    for name in query.find(graph, operator="relu"):
        (layer,) = query.producers(graph, name)
        edit.replace_constant(transaction, query.producers(graph, layer)[1], -np.eye(4))
        edit.insert(transaction, layer, nd.neg)
        edit.rename(transaction, name, f"new_{name}")
    return transaction.commit()


def operations(folder: Path) -> dict[str, Work]:
    """What is timed, by name. "load" reads the file that "save" wrote into `folder`."""
    return {
        "build": lambda g: chain(len(g.nodes)),
        "run": lambda g: g.run(np.ones(4)),
        "print": str,
        "summary": lambda g: str(nd.summary(g)),
        "draw as DOT": lambda g: nd.draw(g, format="dot"),
        "match": lambda g: query.match(g, lambda x, w: nd.relu(nd.linear(x, w))),
        "ancestors": lambda g: query.ancestors(g, "y"),
        "walk": lambda g: list(query.walk(g, "x")),
        "lowest common ancestors": lambda g: query.lowest_common_ancestors(g, ["y", _middle(g)]),
        "components": query.components,
        "layers": query.layers,
        "seeded order": lambda g: query.topological_order(g, seed=0),
        "shortest path": lambda g: query.shortest_path(g, "x", "y"),
        "all paths": lambda g: query.all_paths(g, "x", "y"),
        "critical path": query.critical_path,
        "split points": query.split_points,
        "post-dominators": lambda g: query.post_dominators(g, "x"),
        "smallest cut": query.smallest_cut,
        "one edit": lambda g: edit.bypass(g, _middle(g)),
        "three edits a layer": _edit_every_layer,
        "replace matches": lambda g: edit.replace_matches(g, lambda x: nd.relu(x), nd.abs),
        "split and join": lambda g: compose.sequence(*compose.split(g, _middle(g))),
        "side by side": lambda g: compose.parallel(g, g),
        "optimize": passes.optimize,
        "prune": lambda g: passes.prune_stable(g, (1, 2), method="ibp"),
        "networkx and back": lambda g: nd.from_networkx(nd.to_networkx(g)),
        "save": lambda g: nd.save(g, folder / f"{len(g.nodes)}.ncet"),
        "load": lambda g: nd.load(folder / f"{len(g.nodes)}.ncet"),
    }


def _seconds(work: Work, graph: nd.Graph, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        copy = replace(graph)  # a copy has nothing cached
        gc.collect()
        times.append(cpu_seconds(partial(work, copy)))
    return min(times)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its table. Times are of the CPU."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs=2, default=(1000, 10_000), metavar="COUNT")
    parser.add_argument("--repeats", type=int, default=2, help="runs to take the best of")
    options = parser.parse_args(arguments)
    if min(options.nodes) < 9 or options.repeats < 1:
        parser.error("a chain needs at least 9 nodes, and each time at least one run")
    graphs, rows = [chain(count) for count in options.nodes], []
    with tempfile.TemporaryDirectory() as folder:
        for name, work in operations(Path(folder)).items():
            short, long = (_seconds(work, graph, options.repeats) for graph in graphs)
            rows.append((name, 1e3 * short, 1e3 * long, long / max(short, 1e-9)))
    headers = ["operation", *(f"ms for {count:,} nodes" for count in options.nodes), "ratio"]
    print(tabulate(rows, headers, "github", floatfmt=",.1f"))


if __name__ == "__main__":
    main()
