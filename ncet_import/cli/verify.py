"""`ncet-dsl verify`."""

from argparse import Namespace
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict

import numpy as np

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.arrays import Array
from ncet_dsl.solving.parallel import dask_executor
from ncet_import.cli.arguments import DEFAULT_SECONDS
from ncet_import.cli.competition import EXIT_CODES, result_of, result_text, write_result
from ncet_import.cli.networks import NETWORK_NAME, read_network, refuse_overwriting
from ncet_import.cli.reports import Report, one_line
from ncet_import.cli.tables.batch import run_table


def run(options: Namespace) -> Report:
    refuse_overwriting(options.output, options.network, options.property)
    if options.property is None:
        if NETWORK_NAME.search(options.network.name):
            raise nd.ArgumentError("give a PROPERTY after the network, or a table of instances")
        with _executor(options) as executor:
            return run_table(options, executor)
    if options.counterexamples is not None:
        raise nd.ArgumentError("--counterexamples is for a table; for one instance use --output")
    # A run that is killed must not leave an earlier run's verdict behind.
    write_result(options.output, "unknown")
    try:
        return _run_one(options)
    except Exception:
        write_result(options.output, "error")
        raise


def _executor(options: Namespace) -> AbstractContextManager[Executor | None]:
    return nullcontext() if options.scheduler is None else dask_executor(options.scheduler)


def _run_one(options: Namespace) -> Report:
    graph = read_network(options.network, options)
    stated = ni.read_vnnlib(options.property, graph)
    seconds = DEFAULT_SECONDS if options.time_limit is None else options.time_limit
    with _executor(options) as executor:
        verdict = nd.verify(
            graph, stated, time_limit=seconds, workers=options.workers, executor=executor
        )
    write_result(options.output, result_text(graph, verdict))
    inputs = verdict.counterexample
    outputs = None if inputs is None else graph.run(inputs)
    lines = [str(verdict), *_listed("input", inputs or {}), *_listed("output", outputs or {})]
    data = asdict(verdict) | {"result": result_of(verdict), "outputs": outputs}
    return Report("\n".join(lines), data, EXIT_CODES[verdict.status])


def _listed(role: str, values: Mapping[str, Array]) -> list[str]:
    return [
        f"  {role} " + one_line(f"{name} = {np.array2string(np.ravel(value), threshold=12)}")
        for name, value in values.items()
    ]
