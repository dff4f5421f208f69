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

from ncet_dsl.api.devices import chosen_device
from ncet_dsl.search.workers.pool import run_many
from ncet_import.cli.reports import Report, describe, is_bad_input, one_line, show
from ncet_import.cli.tables.fingerprints import content_hash, fingerprint
from ncet_import.cli.tables.instances import Instance, read_instances
from ncet_import.cli.tables.results_log import Record, ResultsLog
from ncet_import.cli.verifying.formats import (
    EXIT_CODES,
    STATUSES,
    result_of,
    result_text,
    write_result,
)
from ncet_import.cli.verifying.problems import Answer, Problem, read_problem
from ncet_import.cli.verifying.sources import read_source
from ncet_import.vnnlib.query_file import QueryFile

_KEPT_NETWORKS = 2


@dataclass(frozen=True)
class _Task:
    instance: Instance
    networks: dict[str, Path]
    property: Path
    fingerprint: str


@dataclass(frozen=True)
class _Job:
    task: _Task
    problem: Problem


def run_table(options: Namespace, executor: Executor | None) -> Report:
    """Verify the instances that the results file does not settle yet."""
    device = chosen_device(options.device, workers=options.workers, executor=executor)
    tasks = _tasks(options)
    log = ResultsLog(options.output)
    if options.counterexamples is not None:
        options.counterexamples.mkdir(parents=True, exist_ok=True)
    # Of equal rows, only the one with the most time is run.
    by_limit = sorted(tasks, key=lambda task: task.instance.time_limit)
    longest = {task.fingerprint: task for task in by_limit}
    waiting = [t for t in tasks if longest[t.fingerprint] is t and not _is_settled(t, log, options)]
    resumed = len(longest) - len(waiting)
    with tqdm(total=len(longest), initial=resumed, unit="instance", disable=None) as bar:
        batch = _Batch(options, log, bar)
        jobs = batch.jobs(waiting)
        for job, ended in run_many(
            _decide, device, jobs, workers=options.workers, executor=executor
        ):
            batch.finish(job, ended)
    return _report(tasks, log, resumed)


def _decide(device: str | None, job: _Job) -> Answer:
    return job.problem.decide(job.task.instance.time_limit, progress=False, device=device)


def _tasks(options: Namespace) -> list[_Task]:
    hashed, folder, tasks = cache(content_hash), options.network.parent, []
    for instance in read_instances(options.network, options.time_limit):
        networks = {name: _located(folder / file) for name, file in instance.files.items()}
        stated = _located(folder / instance.property)
        names, reading = (
            (instance.network, instance.property),
            (options.batch_axis, options.input_shape),
        )
        # Only what departs from the default counts, so that earlier results still resume.
        chosen = [options.outputs] if options.outputs else []
        chosen += [options.arithmetic] if options.arithmetic != "real" else []
        key = fingerprint(names, *map(hashed, networks.values()), hashed(stated), reading, *chosen)
        tasks.append(_Task(instance, networks, stated, key))
    return tasks


def _located(path: Path) -> Path:
    """The competition's tables name files that its repositories keep gzipped."""
    zipped = Path(f"{path}.gz")
    return zipped if not isfile(path) and isfile(zipped) else path


def _counterexample_file(task: _Task, options: Namespace) -> Path | None:
    if options.counterexamples is None:
        return None
    paths = next(iter(task.networks.values())), task.property
    network, stated = (Path(path.name.removesuffix(".gz")).stem for path in paths)
    return Path(options.counterexamples, f"{network:.50}_{stated:.50}_{task.fingerprint}.txt")


def _is_settled(task: _Task, log: ResultsLog, options: Namespace) -> bool:
    record, file = log.records.get(task.fingerprint), _counterexample_file(task, options)
    if record is None or (record.result == "sat" and file is not None and not file.exists()):
        return False
    return record.settles(task.instance.time_limit)


class _Batch:
    def __init__(self, options: Namespace, log: ResultsLog, bar: "tqdm[NoReturn]") -> None:
        self._options, self._log, self._bar = options, log, bar

    def jobs(self, tasks: list[_Task]) -> Iterator[_Job]:
        """Read each task's files when its turn comes. One that fails does not stop the rest."""
        load = lru_cache(_KEPT_NETWORKS)(partial(read_source, options=self._options))
        for task in tasks:
            try:
                query, arithmetic = QueryFile(task.property), self._options.arithmetic
                job = _Job(task, read_problem(query, task.networks, load, arithmetic))
                del query  # its text may be hundreds of megabytes
            except Exception as error:
                self._record(task, "error", 0.0, "", describe(error))
            else:
                yield job

    def finish(self, job: _Job, ended: Answer | Exception) -> None:
        if isinstance(ended, Exception):
            result = "error" if is_bad_input(ended) else "unknown"  # such as a lost worker
            self._record(job.task, result, 0.0, "", describe(ended))
            return
        verdict, file = ended.verdict, _counterexample_file(job.task, self._options)
        if verdict.status == "violated" and file is not None:
            write_result(file, result_text(ended))
        self._record(job.task, result_of(verdict), verdict.seconds, verdict.stage, verdict.reason)

    def _record(self, task: _Task, result: str, seconds: float, stage: str, reason: str) -> None:
        names = task.instance.network, task.instance.property
        times = round(seconds, 3), task.instance.time_limit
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
