"""Verifying a table of instances."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from functools import cache, lru_cache, partial
from os.path import isfile
from pathlib import Path
from typing import NoReturn

from tqdm import tqdm

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.solving.parallel import run_many
from ncet_import.cli.competition import EXIT_CODES, STATUSES, result_of, result_text, write_result
from ncet_import.cli.networks import read_network
from ncet_import.cli.reports import Report, describe, is_bad_input, one_line, show
from ncet_import.cli.tables.fingerprints import content_hash, fingerprint
from ncet_import.cli.tables.instances import Instance, read_instances
from ncet_import.cli.tables.results_log import Record, ResultsLog

_KEPT_NETWORKS = 2


@dataclass(frozen=True)
class _Task:
    instance: Instance
    network: Path
    property: Path
    time_limit: float
    fingerprint: str


@dataclass(frozen=True)
class _Job:
    """A task with its files read, so that a worker needs no access to them."""

    task: _Task
    graph: nd.Graph
    property: nd.Property


def run_table(options: Namespace, executor: Executor | None) -> Report:
    """Verify the instances that the results file does not settle yet."""
    tasks = _tasks(options)
    log = ResultsLog(options.output)
    if options.counterexamples is not None:
        options.counterexamples.mkdir(parents=True, exist_ok=True)
    # Of equal rows, only the one with the most time is run.
    by_limit = sorted(tasks, key=lambda task: task.time_limit)
    longest = {task.fingerprint: task for task in by_limit}
    waiting = [t for t in tasks if longest[t.fingerprint] is t and not _is_settled(t, log, options)]
    resumed = len(longest) - len(waiting)
    with tqdm(total=len(longest), initial=resumed, unit="instance", disable=None) as bar:
        batch = _Batch(options, log, bar)
        jobs = batch.jobs(waiting)
        for job, ended in run_many(_decide, None, jobs, workers=options.workers, executor=executor):
            batch.finish(job, ended)
    return _report(tasks, log, resumed)


def _decide(_: None, job: _Job) -> nd.Verdict:
    return nd.verify(job.graph, job.property, time_limit=job.task.time_limit, progress=False)


def _tasks(options: Namespace) -> list[_Task]:
    hashed, tasks = cache(content_hash), []
    for instance in read_instances(options.network, options.time_limit):
        names = instance.network, instance.property
        network, stated = (_located(options.network.parent / name) for name in names)
        reading = options.batch_axis, options.input_shape
        key = fingerprint(names, hashed(network), hashed(stated), reading)
        tasks.append(_Task(instance, network, stated, instance.time_limit, key))
    return tasks


def _located(path: Path) -> Path:
    """The competition's tables name files that its repositories keep gzipped."""
    zipped = Path(f"{path}.gz")
    return zipped if not isfile(path) and isfile(zipped) else path


def _counterexample_file(task: _Task, options: Namespace) -> Path | None:
    if options.counterexamples is None:
        return None
    network, stated = (Path(p.name.removesuffix(".gz")).stem for p in (task.network, task.property))
    return Path(options.counterexamples, f"{network:.50}_{stated:.50}_{task.fingerprint}.txt")


def _is_settled(task: _Task, log: ResultsLog, options: Namespace) -> bool:
    record, file = log.records.get(task.fingerprint), _counterexample_file(task, options)
    if record is None or (record.result == "sat" and file is not None and not file.exists()):
        return False
    return record.settles(task.time_limit)


class _Batch:
    def __init__(self, options: Namespace, log: ResultsLog, bar: "tqdm[NoReturn]") -> None:
        self._options, self._log, self._bar = options, log, bar

    def jobs(self, tasks: list[_Task]) -> Iterator[_Job]:
        """Read each task's files when its turn comes. One that fails does not stop the rest."""
        network = lru_cache(_KEPT_NETWORKS)(partial(read_network, options=self._options))
        for task in tasks:
            try:
                graph = network(task.network)
                job = _Job(task, graph, ni.read_vnnlib(task.property, graph))
            except Exception as error:
                self._record(task, "error", 0.0, "", describe(error))
            else:
                yield job

    def finish(self, job: _Job, ended: nd.Verdict | Exception) -> None:
        if isinstance(ended, Exception):
            result = "error" if is_bad_input(ended) else "unknown"  # such as a lost worker
            self._record(job.task, result, 0.0, "", describe(ended))
            return
        if ended.status == "violated":
            file = _counterexample_file(job.task, self._options)
            write_result(file, result_text(job.graph, ended))
        self._record(job.task, result_of(ended), ended.seconds, ended.stage, ended.reason)

    def _record(self, task: _Task, result: str, seconds: float, stage: str, reason: str) -> None:
        names = task.instance.network, task.instance.property
        times = round(seconds, 3), task.time_limit
        self._log.add(Record(*names, result, *times, stage, reason, task.fingerprint))
        if not self._options.json:
            about = one_line(" ".join(names) + (f": {reason}" if reason else ""))
            with self._bar.external_write_mode():
                show(f"{STATUSES[result]:8} {seconds:7.2f} s  {about}")
        self._bar.update()


def _report(tasks: list[_Task], log: ResultsLog, resumed: int) -> Report:
    rows = []
    for task in tasks:
        record = log.records[task.fingerprint]
        # The table's spelling of the names is the true one: the file's is made safe for display.
        row = {name: getattr(task.instance, name) for name in ("line", "network", "property")}
        rows.append(asdict(record) | row | {"status": STATUSES[record.result]})
    found = Counter(row["status"] for row in rows)
    counts = {status: found[status] for status in reversed(EXIT_CODES)}
    worst = next(status for status in EXIT_CODES if found[status])
    text = ", ".join(f"{status}: {count}" for status, count in counts.items())
    text += f" ({resumed} from an earlier run)" if resumed else ""
    data = {"status": worst, "counts": counts, "resumed": resumed, "instances": rows}
    return Report(text, data, EXIT_CODES[worst])
