"""The CSV file that a table's results are appended to, and that a rerun resumes from."""

import csv
import io
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from ncet_dsl.errors import FormatError
from ncet_import.cli.competition import STATUSES
from ncet_import.cli.reports import one_line


@dataclass(frozen=True)
class Record:
    """One row. `fingerprint` is a hash of the instance's names and of its files' contents."""

    network: str
    property: str
    result: str
    seconds: float
    time_limit: float
    stage: str
    reason: str
    fingerprint: str

    def settles(self, time_limit: float) -> bool:
        """Whether a run with this limit could learn nothing more."""
        search_ended = bool(self.stage)
        return self.result in ("sat", "unsat") or (search_ended and time_limit <= self.time_limit)


_HEADER = ",".join(field.name for field in fields(Record)).encode() + b"\n"
_FORMULA_STARTS = ("=", "+", "-", "@")


class ResultsLog:
    """The records by fingerprint. Without a path, they are only kept in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self.records: dict[str, Record] = {}
        if path is not None:
            self._resume(path)

    def add(self, record: Record) -> None:
        self.records[record.fingerprint] = record
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(map(_cell, asdict(record).values()))
        self._append(line.getvalue().encode())

    def _append(self, data: bytes) -> None:
        if self._path is not None:
            with self._path.open("ab") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())

    def _resume(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise FormatError(f"cannot write {path}: it is not a regular file")
        data = path.read_bytes() if path.exists() else b""
        complete = data[: data.rfind(b"\n") + 1]  # a killed run may leave half a line
        lines = complete.decode("utf-8-sig", errors="replace").splitlines()
        is_ours = lines[0] == _HEADER.decode().strip() if lines else _HEADER.startswith(data)
        if not is_ours:
            raise FormatError(f"{path} exists and is not a file of results; choose another")
        for number, line in enumerate(lines[1:], 2):
            if line.strip():
                record = _record(line, f"{path}:{number}")
                self.records[record.fingerprint] = record
        if complete != data:
            os.truncate(path, len(complete))
        self._append(b"" if lines else _HEADER)


def _cell(value: object) -> str:
    """One line of text that a spreadsheet will not run as a formula."""
    text = one_line(value)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _record(line: str, place: str) -> Record:
    try:
        network, stated, result, seconds, limit, stage, reason, key = next(csv.reader([line]))
        if result in STATUSES:
            return Record(network, stated, result, float(seconds), float(limit), stage, reason, key)
    except (ValueError, csv.Error):
        pass
    raise FormatError(f"{place}: this is not a row of results; delete the line to run it again")
