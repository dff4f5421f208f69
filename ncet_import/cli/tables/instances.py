"""Reading a table of instances: networks, a property and perhaps a time limit on each row."""

import ast
import csv
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from ncet_dsl.errors import FormatError
from ncet_import.cli.arguments import DEFAULT_SECONDS
from ncet_import.cli.networks import NETWORK_NAME, PROPERTY_NAME
from ncet_import.cli.tables.time_limits import Column, is_about_time, seconds_in, time_column
from ncet_import.text_files import read_text

MAX_TABLE_BYTES = 16 << 20
MAX_LINES = 200_000
DELIMITERS = ",;\t|"

_ANY_FILE = re.compile(r"\.(onnx|ncet|pt2|vnnlib|smt2)\b", re.IGNORECASE)
_NETWORKS = re.compile(rf"{NETWORK_NAME.pattern}|^\[\s*[(\[].*\]$", re.IGNORECASE)
_LEADING_LINES = 50
"""How many lines of titles and headings may come before the first instance."""


@dataclass(frozen=True)
class Instance:
    """The paths are as the table writes them, relative to its folder.

    Attributes:
        network: The cell of the networks, as text.
        files: The file of each network by its name, which is empty for a plain path.
    """

    line: int
    network: str
    property: str
    time_limit: float
    files: dict[str, str]


class _Row(NamedTuple):
    line: int
    cells: list[str]
    files: tuple[int, int] | None
    """The columns of the networks and of the property, if the row has one of each."""

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""

    @property
    def is_comment(self) -> bool:
        return bool(re.match(r"#(?!$)", self.cells[0]))


def read_instances(path: Path, time_limit: float | None = None) -> list[Instance]:
    """The rows of the table. A `time_limit` takes the place of the table's own."""
    text = read_text(path, MAX_TABLE_BYTES)
    if text.count("\n") > MAX_LINES:
        raise FormatError(f"{path}: the table is over the limit of {MAX_LINES:,} lines")
    delimiter = _delimiter(path, text)
    headings, rows = _parts(path, _rows(path, text, delimiter), delimiter)
    limits = _limits(path, headings, rows, delimiter) if time_limit is None else {}
    default = DEFAULT_SECONDS if time_limit is None else time_limit
    return [_instance(path, row, limits.get(row.line, default)) for row in rows]


def _delimiter(path: Path, text: str) -> str:
    for delimiter in DELIMITERS:
        try:
            leading = list(islice(_rows(path, text, delimiter), _LEADING_LINES))
        except FormatError:  # under the wrong delimiter, quotes need not make sense
            continue
        if any(row.files and not row.is_comment for row in leading):
            return delimiter
    # A broken quote, or a row that is nearly right, is the better thing to report.
    if not _parts(path, _rows(path, text, DELIMITERS[0]), DELIMITERS[0])[1]:
        raise FormatError(f"{path}: no row is like net.onnx,property.vnnlib,60")
    return DELIMITERS[0]


def _rows(path: Path, text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any("\n" in cell and _ANY_FILE.search(cell) for cell in cells):
                raise csv.Error("a quote is not closed")
            if any(cells):
                yield _Row(line, cells, _file_columns(cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FormatError(f"{path}:{line}: {error}") from None


def _file_columns(cells: list[str]) -> tuple[int, int] | None:
    networks, properties = (
        [column for column, cell in enumerate(cells) if name.search(cell)]
        for name in (_NETWORKS, PROPERTY_NAME)
    )
    return (networks[0], properties[0]) if len(networks) == len(properties) == 1 else None


def _parts(path: Path, rows: Iterator[_Row], delimiter: str) -> tuple[list[str], list[_Row]]:
    """The headings, and the rows that are instances."""
    headings: list[str] = []
    instances: list[_Row] = []
    for row in rows:
        names_files = any(map(_ANY_FILE.search, row.cells))
        if not (instances or names_files):
            headings = _headings_after(headings, row)
        elif row.files and not row.is_comment:
            instances.append(row)
        elif not row.is_comment and row.cells != headings:
            raise FormatError(
                f"{path}:{row.line}: expected a network (.onnx, .ncet or .pt2) and a property "
                f"(.vnnlib), but found {delimiter.join(row.cells)[:80]!r}"
            )
    return headings, instances


def _headings_after(headings: list[str], row: _Row) -> list[str]:
    """Titles and comments are no headings, but a line of units belongs to those above it."""
    is_timed, is_wide = any(map(is_about_time, row.cells)), sum(map(bool, row.cells)) > 1
    if row.is_comment and not (is_timed and is_wide):
        return headings
    if not is_timed and any(map(is_about_time, headings)):
        pairs = zip_longest(headings, row.cells, fillvalue="")
        return [f"{above} {below}".strip() for above, below in pairs]
    return row.cells if is_wide or (is_timed and not row.cells[0]) else headings


def _limits(path: Path, headings: list[str], rows: list[_Row], delimiter: str) -> dict[int, float]:
    """The time limit on each line that has one."""
    files = {column for row in rows for column in row.files or ()}
    width = max(len(row.cells) for row in rows)
    columns = [
        Column(position, heading, [row.cell(position) for row in rows])
        for position, heading in enumerate((headings + [""] * width)[:width])
        if position not in files
    ]
    _check_alignment(path, rows, len(headings))
    if (chosen := time_column(path, columns, max(files) + 1)) is None:
        return {}
    cells = {row.line: cell for row, cell in zip(rows, chosen.cells, strict=True)}
    if empty := [line for line, cell in cells.items() if not cell]:
        others = f", as do {len(empty) - 1} more" if empty[1:] else ""
        warnings.warn(
            f"{path}:{empty[0]}: {chosen} is empty, so this instance gets the default of "
            f"{DEFAULT_SECONDS:g} s{others}",
            stacklevel=1,
        )
    return {line: seconds_in(c, delimiter, f"{path}:{line}") for line, c in cells.items() if c}


def _check_alignment(path: Path, rows: list[_Row], headed: int) -> None:
    """A shifted row, or a number that a comma has cut in two, would give a wrong limit."""
    files = rows[0].files or ()
    for row in rows:
        if {*(row.files or ())} != {*files}:
            raise FormatError(
                f"{path}:{row.line}: the files are in other columns than on line {rows[0].line}"
            )
        if headed > max(files) + 1 and row.cell(headed).isdigit():
            raise FormatError(f"{path}:{row.line}: the row has more cells than there are headings")


def _instance(path: Path, row: _Row, time_limit: float) -> Instance:
    place = f"{path}:{row.line}"
    network, stated = (row.cells[column].replace("\\", "/") for column in row.files or ())
    if "\ufffd" in network + stated:
        raise FormatError(f"{place}: a path is not UTF-8. Save the table as UTF-8.")
    files = {"": network} if NETWORK_NAME.search(network) else _named_files(network, place)
    return Instance(row.line, network, stated, time_limit, files)


def _named_files(cell: str, place: str) -> dict[str, str]:
    """The competition lists several networks as a Python list of pairs."""
    try:
        pairs = ast.literal_eval(cell)
        files = dict(pairs)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        pairs, files = [], {}
    is_text = all(isinstance(part, str) and part for part in (*files, *files.values()))
    if not (files and is_text and len(files) == len(pairs)):
        raise FormatError(
            f"{place}: list each network once, like [('f', 'a.onnx'), ('g', 'b.onnx')], "
            f"not {cell[:80]!r}"
        )
    return files
