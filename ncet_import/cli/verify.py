"""`ncet-dsl verify`."""

from argparse import Namespace
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

import ncet_dsl as nd
from ncet_dsl.arrays import Array
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.search.workers.pool import dask_executor
from ncet_import.cli.arguments import DEFAULT_SECONDS
from ncet_import.cli.networks import NETWORK_NAME, PROPERTY_NAME, refuse_overwriting
from ncet_import.cli.reports import Exit, Report, one_line, remark
from ncet_import.cli.tables.batch import run_table
from ncet_import.cli.verifying.formats import (
    EXIT_CODES,
    result_of,
    result_text,
    write_assignments,
    write_result,
)
from ncet_import.cli.verifying.problems import Answer, read_problem
from ncet_import.cli.verifying.sources import read_source
from ncet_import.vnnlib.query_file import QueryFile


def run(options: Namespace) -> Report:
    files = [file for _, file in options.networks]
    refuse_overwriting(options.output, options.network, options.property, *files)
    refuse_overwriting(options.certificate, options.network, options.property, options.output)
    if options.certificate is not None and options.property is None:
        raise nd.ArgumentError("--certificate is for one instance: verify NET PROPERTY")
    if options.serialise_assignments is not None and not files:
        raise nd.ArgumentError("--serialise-assignments goes with --network NAME=FILE")
    if PROPERTY_NAME.search(options.network.name) and not files:
        raise nd.ArgumentError(
            f"{options.network} is a property: put its network before it, or name its networks "
            "with --network NAME=FILE"
        )
    if options.property is None and not files:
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
    seconds = DEFAULT_SECONDS if options.time_limit is None else options.time_limit
    deadline, is_standard = Deadline.after(seconds), bool(options.networks)
    query, files = (
        _named(options) if is_standard else (QueryFile(options.property), {"": options.network})
    )
    problem = read_problem(query, files, partial(read_source, options=options), options.arithmetic)
    del query  # its text may be hundreds of megabytes
    if is_standard:  # the standard's limit counts the reading too
        seconds = deadline.seconds_left
    with _executor(options) as executor:
        certify = options.certificate is not None
        answer = problem.decide(
            seconds,
            workers=options.workers,
            executor=executor,
            certify=certify,
            device=options.device,
        )
    if options.output is not None:
        write_result(options.output, result_text(answer))
    verdict = replace(answer.verdict, certificate=None)
    code = EXIT_CODES[verdict.status]
    if answer.verdict.certificate is not None:
        answer.verdict.certificate.save(options.certificate)
    elif certify:
        code = Exit.UNKNOWN
    text = (
        _standard_text(answer, options.serialise_assignments)
        if is_standard
        else _plain_text(answer)
    )
    data = asdict(verdict) | {"result": result_of(verdict), "outputs": answer.outputs}
    del data["certificate"]
    return Report(text, data, code)


def _named(options: Namespace) -> tuple[QueryFile, dict[str, Path]]:
    """The query and the files of `--network`, which has to name each network exactly once."""
    if options.property is not None:
        raise nd.ArgumentError(
            "with --network, give the query alone: verify QUERY --network NAME=FILE"
        )
    query, files = QueryFile(options.network), dict(options.networks)
    if len(files) < len(options.networks):
        raise nd.ArgumentError("--network names the same network twice")
    for network in query.networks:
        if network.name in files and network.owner != network.name:
            raise nd.ArgumentError(
                f"{network.name} is equal-to {network.owner}, so it takes no --network"
            )
    if options.serialise_assignments is not None and not query.networks:
        raise nd.ArgumentError("--serialise-assignments needs a VNN-LIB 2 query")
    return query, files


def _standard_text(answer: Answer, folder: Path | None) -> str:
    if answer.verdict.reason:
        remark(answer.verdict.reason)
    if folder is not None and answer.assignments:
        write_assignments(folder, answer.assignments)
        return "sat"
    return "timed-out" if result_of(answer.verdict) == "timeout" else result_text(answer)


def _plain_text(answer: Answer) -> str:
    inputs, outputs = answer.verdict.counterexample or {}, answer.outputs or {}
    return "\n".join([str(answer.verdict), *_listed("input", inputs), *_listed("output", outputs)])


def _listed(role: str, values: Mapping[str, Array]) -> list[str]:
    return [
        f"  {role} " + one_line(f"{name} = {np.array2string(np.ravel(value), threshold=12)}")
        for name, value in values.items()
    ]
