"""Reading a table of instances: a network, a property and perhaps a time limit on each row."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ncet_dsl.errors import FormatError
from ncet_import.cli.networks import NETWORK_NAME
from ncet_import.text_files import read_text

MAX_TABLE_BYTES = 16 << 20
MAX_LINES = 200_000

_PROPERTY_NAME = re.compile(r"\.(vnnlib|smt2)(\.gz)?$", re.IGNORECASE)
_ANY_FILE = re.compile(r"\.(onnx|ncet|pt2|vnnlib|smt2)\b", re.IGNORECASE)
_TIME_HEADING = re.compile(r"time[ _-]?(out|limit)|^(time|seconds|limit)\b", re.IGNORECASE)
_SECONDS = re.compile(r"\+?(\d+([.,]\d*)?|\.\d+)(e[+-]?\d+)?|inf", re.IGNORECASE | re.ASCII)
_DELIMITERS = ",;\t|"
_LEADING_LINES = 50
"""How many lines of titles and headings may come before the first instance."""


@dataclass(frozen=True)
class Instance:
    """The paths are as the table writes them, relative to its folder."""

    line: int
    network: str
    property: str
    time_limit: float | None


def read_instances(path: Path) -> list[Instance]:
    """The rows of the table. The files' columns are known by their suffixes."""
    text = read_text(path, MAX_TABLE_BYTES)
    if text.count("\n") > MAX_LINES:
        raise FormatError(f"{path}: the table is over the limit of {MAX_LINES:,} lines")
    for delimiter in _DELIMITERS:
        try:
            leading = [cells for _, cells in islice(_rows(path, text, delimiter), _LEADING_LINES)]
        except FormatError:  # under the wrong delimiter, quotes need not make sense
            continue
        if any(map(_files, leading)):
            return list(_instances(path, _rows(path, text, delimiter), delimiter))
    for _ in _rows(path, text, _DELIMITERS[0]):
        pass  # a broken quote is the better thing to report
    raise FormatError(f"{path}: no row is like net.onnx,property.vnnlib,60")


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any("\n" in cell and _ANY_FILE.search(cell) for cell in cells):
                raise csv.Error("a quote is not closed")
            is_comment = cells and re.match(r"#(?!$)", cells[0])
            if any(cells) and not is_comment:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(f"{path}:{line}: {error}") from None


def _files(cells: list[str]) -> tuple[int, int] | None:
    """The columns of the network and of the property, if the row has one of each."""
    networks, properties = (
        [column for column, cell in enumerate(cells) if name.search(cell)]
        for name in (NETWORK_NAME, _PROPERTY_NAME)
    )
    return (networks[0], properties[0]) if len(networks) == len(properties) == 1 else None


def _instances(
    path: Path, rows: Iterator[tuple[int, list[str]]], delimiter: str
) -> Iterator[Instance]:
    headings: list[str] = []
    started = False
    for line, cells in rows:
        columns = _files(cells)
        if columns is None:
            is_instance = started or any(map(_ANY_FILE.search, cells))
            if is_instance and cells != headings:
                raise FormatError(
                    f"{path}:{line}: expected a network (.onnx, .ncet or .pt2) and a property "
                    f"(.vnnlib), but found {delimiter.join(cells)[:80]!r}"
                )
            headings = cells if sum(map(bool, cells)) > 1 else headings
            continue
        started = True
        network, stated = (cells[column].replace("\\", "/") for column in columns)
        if "\ufffd" in network + stated:
            raise FormatError(f"{path}:{line}: a path is not UTF-8. Save the table as UTF-8.")
        seconds = _seconds(_time_cell(cells, headings, max(columns)), delimiter, f"{path}:{line}")
        yield Instance(line, network, stated, seconds)


def _time_cell(cells: list[str], headings: list[str], last_file: int) -> str:
    """The cell under a heading that says so, or without headings the one after the files."""
    named = [column for column, heading in enumerate(headings) if _TIME_HEADING.search(heading)]
    has_other_heading = any(headings[last_file + 1 : last_file + 2])
    column = named[0] if named else len(cells) if has_other_heading else last_file + 1
    return cells[column] if column < len(cells) else ""


def _seconds(cell: str, delimiter: str, place: str) -> float | None:
    if not cell:
        return None
    # Where semicolons part the cells, a point may well group thousands.
    separators = ",." if delimiter == ";" else ","
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{separators}]\d{{3}}", cell):
        raise FormatError(
            f"{place}: the time limit {cell!r} is ambiguous; write it like 1200 or 1.2"
        )
    if not _SECONDS.fullmatch(cell):
        raise FormatError(f"{place}: the time limit {cell[:40]!r} is not a number of seconds")
    return float(cell.replace(",", "."))
