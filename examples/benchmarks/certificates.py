"""Certify and check the piecewise-linear unsat instances of verify.csv, beside Marabou's proofs."""

import tempfile
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import onnx
from tabulate import tabulate

from examples.benchmarks import verifiers
from examples.benchmarks.isolation import Prepare, Solve
from examples.benchmarks.records import Answer, Clock, Record
from examples.benchmarks.runner import collect, make_parser, read_folder, select
from examples.benchmarks.tasks import Instance, read_instances, small_instance

_SMOOTH = {"Sigmoid", "Tanh"}


def _file(folder: Path, instance: Instance) -> Path:
    return folder / f"{instance.name.replace('/', '_')}.cert"


def certify(instance: Instance, *, folder: Path) -> Solve:
    """``nd.verify(certify=True)``, and saving the certificate."""
    import ncet_dsl as nd
    import ncet_import as ni

    def solve(time_limit: float) -> Answer:
        graph, file = ni.from_onnx(instance.network), _file(folder, instance)
        claim = ni.read_vnnlib(instance.unsafe_set, graph)
        verdict = nd.verify(graph, claim, time_limit=time_limit, certify=True)
        if verdict.certificate is None:
            return Answer(status="unknown", detail=verdict.reason)
        verdict.certificate.save(file)
        return Answer(status=verdict.status, file_bytes=file.stat().st_size)

    return solve


def check(instance: Instance, *, folder: Path) -> Solve:
    """``nd.check_certificate`` on the file that ``certify`` saved."""
    import ncet_dsl as nd
    import ncet_import as ni

    def solve(time_limit: float) -> Answer:
        if not _file(folder, instance).exists():
            return Answer(status="unknown", detail="no certificate")
        graph = ni.from_onnx(instance.network)
        claim = ni.read_vnnlib(instance.unsafe_set, graph)
        return Answer(status=nd.check_certificate(_file(folder, instance), graph, claim))

    return solve


def report(records: Sequence[Record], clock: Clock) -> str:
    """A row for each family. Our times and sizes are over the instances that were checked."""
    proven = {(r.tool, r.task): r for r in records if r.answer.status == "holds"}
    tried = {(r.tool, r.task) for r in records}
    families: dict[str, list[str]] = {}
    for task in (tasks := list(dict.fromkeys(r.task for r in records))):
        families.setdefault(task.split("/")[0], []).append(task)

    def seconds(tool: str, chosen: Sequence[str]) -> list[float]:
        return [getattr(proven[tool, t], clock) for t in chosen if (tool, t) in proven]

    rows = []
    for family, own in (families | {"all": tasks}).items():
        done = [t for t in own if ("check", t) in proven and ("certify", t) in proven]
        both = [t for t in done if ("plain", t) in proven]
        pairs = zip(seconds("certify", both), seconds("plain", both), strict=True)
        ratios = [slow / max(fast, 1e-3) for slow, fast in pairs]
        sizes = [proven["certify", t].answer.file_bytes or 0 for t in done]
        theirs = seconds("marabou", own)
        rows.append(
            {
                "Family": family,
                "Instances": len(own),
                "Checked": len(done),
                "Certify (s)": sum(seconds("certify", done)),
                "Slowdown": geometric_mean(ratios) if ratios else None,
                "Check (s)": sum(seconds("check", done)),
                "Largest file (kB)": max(sizes, default=0) / 1000,
                "Marabou proves": f"{len(theirs)} of {sum(('marabou', t) in tried for t in own)}",
                "Marabou (s)": sum(theirs),
            }
        )
    return tabulate(rows, headers="keys", tablefmt="github", floatfmt=".1f")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the benchmark and print its report. Checking gets twice the time limit."""
    parser = make_parser(__doc__, ("plain", "certify", "marabou"), time_limit=60.0)
    options = parser.parse_args(arguments)
    instances, expected = read_folder(read_instances, options.folder)
    instances = [
        instance
        for instance in select(instances, options.only)
        if expected[instance.name] == "holds"
        and _SMOOTH.isdisjoint(node.op_type for node in onnx.load(instance.network).graph.node)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder, warm_up = Path(scratch), small_instance(Path(scratch))
        tools: dict[str, Prepare[Instance]] = {
            "plain": partial(verifiers.ours, workers=1),
            "certify": partial(certify, folder=folder),
            "marabou": partial(verifiers.marabou, proofs=True),
        }
        records = collect(
            {name: tools[name] for name in options.tools}, instances, warm_up, options
        )
        if "certify" in options.tools:
            longer = Namespace(**vars(options) | {"time_limit": 2 * options.time_limit})
            records += collect({"check": partial(check, folder=folder)}, instances, warm_up, longer)
    print(report(records, options.clock))


if __name__ == "__main__":
    main()
