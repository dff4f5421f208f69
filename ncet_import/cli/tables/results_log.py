"""The CSV file that a table's results are appended to, and that a rerun resumes from."""

import csv
import io
import json
import os
import re
import warnings
from codecs import BOM_UTF16_BE
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from math import nan
from pathlib import Path

from ncet_dsl.errors import FormatError
from ncet_import.cli.reports import one_line
from ncet_import.cli.tables.instances import DELIMITERS
from ncet_import.cli.verifying.formats import STATUSES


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

    def outranks(self, other: "Record") -> bool:
        """Whether this settles more. A spreadsheet may have sorted the rows out of their order."""
        return self.settles(other.time_limit) and not other.settles(self.time_limit)


_COLUMNS = [field.name for field in fields(Record)]
_HEADER = ",".join(_COLUMNS).encode() + b"\n"
_FORMULA_STARTS = ("=", "+", "-", "@")


@dataclass(frozen=True)
class _Layout:
    """How the file is written. New rows follow it, so that it stays as its owner saved it."""

    columns: list[str]
    delimiter: str = ","
    decimal_mark: str = "."
    line_end: str = "\n"
    encoding: str = "utf-8"

    def encoded(self, text: str) -> bytes:
        """The bytes without a byte-order mark."""
        return text.encode(self.encoding).removeprefix("".encode(self.encoding))

    def row(self, record: Record) -> bytes:
        values, line = asdict(record), io.StringIO()
        cells = [self._cell(values.get(column, "")) for column in self.columns]
        csv.writer(line, delimiter=self.delimiter, lineterminator=self.line_end).writerow(cells)
        return self.encoded(line.getvalue())

    def record(self, cells: list[str]) -> Record | None:
        """The row's record, unless it is a note, a total, or was cut short."""
        row = dict.fromkeys(_COLUMNS, "") | dict(zip(self.columns, cells, strict=False))
        if row["result"] not in STATUSES or not re.fullmatch(r"h\w{20}", row["fingerprint"]):
            return None
        names = row["network"], row["property"]
        times = _number(row["seconds"]), _number(row["time_limit"])
        return Record(
            *names, row["result"], *times, row["stage"], row["reason"], row["fingerprint"]
        )

    def _cell(self, value: object) -> str:
        """One line of text that a spreadsheet will not run as a formula."""
        if isinstance(value, float):
            return str(value).replace(".", self.decimal_mark)
        text = one_line(value)
        return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


class ResultsLog:
    """The records by fingerprint. Without a path, they are only kept in memory."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._layout = path, _Layout(_COLUMNS)
        self.records: dict[str, Record] = {}
        self._missing_line_end = b""
        if path is not None:
            self._resume(path)

    def add(self, record: Record) -> None:
        self.records[record.fingerprint] = record
        self._append(self._missing_line_end + self._layout.row(record))
        self._missing_line_end = b""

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
        if _HEADER.startswith(data):
            self._append(_HEADER.removeprefix(data))
            return
        last_line = data.rpartition(b"\n")[2]
        last = self._layout.record(_cells(last_line.decode(errors="replace"), ","))
        if data.startswith(_HEADER) and last_line and not last:  # a killed run left half a line
            data = data.removesuffix(last_line)
            os.truncate(path, len(data))
        self._read(path, data)
        self._append(b"")  # a file that cannot be written fails now, not after the first search

    def _read(self, path: Path, data: bytes) -> None:
        # Plain "utf-16" would append in this machine's byte order.
        encoding = "utf-16-be" if data.startswith(BOM_UTF16_BE) else json.detect_encoding(data)
        text = data.decode(encoding, errors="replace").removeprefix("\ufeff")
        # Each line is read by itself, so that a cut within quotes cannot swallow later rows.
        lines = re.split(r"\r\n?|\n", text)
        start, columns, delimiter = _header(path, lines)
        decimal_mark = "," if delimiter != "," and re.search(r"\d,\d", text) else "."
        line_end = "\r\n" if "\r\n" in text else "\n"
        self._layout = layout = _Layout(columns, delimiter, decimal_mark, line_end, encoding)
        self._missing_line_end = layout.encoded(line_end if lines[-1] else "")
        skipped = []
        for number, line in enumerate(lines[start:], start + 1):
            cells = _cells(line, delimiter)
            if (record := layout.record(cells)) is None:
                skipped += [number] if any(cells) else []
            elif not self.records.get(record.fingerprint, record).outranks(record):
                self.records[record.fingerprint] = record
        if skipped:
            listed = ", ".join(map(str, skipped[:10])) + (", ..." if skipped[10:] else "")
            warnings.warn(
                f"{path}: these lines hold no result, and are ignored: {listed}", stacklevel=1
            )


def _header(path: Path, lines: list[str]) -> tuple[int, list[str], str]:
    """The number of the line of headings, the headings, and the delimiter."""
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS if "fingerprint" in line.lower() else "":
            columns = [re.sub(r"[ -]", "_", cell.lower()) for cell in _cells(line, delimiter)]
            if {"result", "fingerprint"} <= {*columns}:
                return number, columns, delimiter
    raise FormatError(
        f"{path} exists and is not a file of results, which has the columns 'result' and "
        "'fingerprint'; choose another"
    )


def _cells(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    return []


def _number(cell: str) -> float:
    """The last mark is the decimal one. Too small a reading at worst runs an instance again."""
    with suppress(ValueError):
        return float(re.sub(r"\s|[.,](?=.*[.,])", "", cell).replace(",", "."))
    return nan
