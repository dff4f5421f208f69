"""Finding the time limits in a table of instances. A doubt about them is an error, not a guess."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ncet_dsl.errors import FormatError

# These match a heading's words, as `_words` gives them.
_LIMIT = r"(time ?(outs?|limits?|budget)|max(imum)? ?(run ?)?time|^(time|limit|seconds|secs?))\b"
_IN_SECONDS = re.compile(rf"{_LIMIT}( (in|s|secs?|seconds?|limit|max|per|instance))*$")
_OTHER_UNIT = re.compile(
    r"\b([mnuμ]s|[mnuμ]secs?|(milli|micro|nano)\w*|m|minut\w+|h|hrs?|hours?|days?)\b|(?<!^)\bmins?\b"
)
_DEFAULT_HEADING = re.compile(r"(v|x|c|f|col|column|field|var|unnamed|)")
"""What pandas, R, Excel and others call a column that has no name, without its number."""
_NOT_A_TIME = re.compile(
    r"\b(expected|result|verdict|answer|sat|unsat|safe|id|idx|index|row|no|nr|number|label|class"
    r"|target|seed|eps|epsilon|radius|delta|score|points|year|version|notes?|comments?)\b"
)
_TIME_LIKE = re.compile(r"\d[\d.,:]*(e[+-]?\d+)? ?[a-z]{0,7}|inf", re.IGNORECASE)
_SECONDS = re.compile(r"\+?(\d+([.,]\d*)?|\.\d+)(e[+-]?\d+)?|inf", re.IGNORECASE | re.ASCII)
_REMEDY = "Give the limits in seconds under the one heading 'timeout', or pass --time-limit."


@dataclass(frozen=True)
class Column:
    """A column that holds no files. It has a cell for each instance, which may be empty."""

    position: int
    heading: str
    cells: Sequence[str]

    def __str__(self) -> str:
        return (
            f"the column {self.heading[:40]!r}" if self.heading else f"column {self.position + 1}"
        )


def is_about_time(heading: str) -> bool:
    """Whether a heading names a time limit, in whatever unit."""
    return bool(re.search(_LIMIT, _words(heading)))


def time_column(path: Path, columns: Sequence[Column], after_files: int) -> Column | None:
    """The column of time limits, or None for a table that clearly has none."""
    named = [column for column in columns if _names_a_limit(_words(column.heading))]
    if len(named) > 1:
        raise FormatError(f"{path}: both {named[0]} and {named[1]} may be the limit. {_REMEDY}")
    if named:
        return _in_seconds(path, named[0])
    filled = [column for column in columns if any(column.cells)]
    for column in filled:
        if column.position == after_files and _DEFAULT_HEADING.fullmatch(_words(column.heading)):
            return column
    for column in filled:
        if _may_be_a_time(column) and not (column.position < after_files and _counts_rows(column)):
            _in_seconds(path, column)
            raise FormatError(f"{path}: {column} may or may not be the time limit. {_REMEDY}")
    return None


def seconds_in(cell: str, delimiter: str, place: str) -> float:
    """The number in a cell, which may have a decimal comma."""
    # Where semicolons part the cells, a point may well group thousands.
    separators = ",." if delimiter == ";" else ","
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{separators}]\d{{3}}", cell):
        raise FormatError(
            f"{place}: the time limit {cell!r} is ambiguous; write it like 1200 or 1.2"
        )
    if not _SECONDS.fullmatch(cell):
        raise FormatError(f"{place}: the time limit {cell[:40]!r} is not a number of seconds")
    return float(cell.replace(",", "."))


def _words(heading: str) -> str:
    """`timeOut_2 (s)` gives `time out s`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return " ".join(re.findall(r"[^\W\d_]+", parted.casefold()))


def _names_a_limit(words: str) -> bool:
    return bool(_IN_SECONDS.search(_OTHER_UNIT.sub("s", words)))


def _in_seconds(path: Path, column: Column) -> Column:
    if _OTHER_UNIT.search(_words(column.heading)):
        raise FormatError(f"{path}: {column} is not in seconds. {_REMEDY}")
    return column


def _may_be_a_time(column: Column) -> bool:
    if is_about_time(column.heading):
        return True
    is_known = _NOT_A_TIME.search(_words(column.heading))
    return not is_known and any(map(_TIME_LIKE.fullmatch, column.cells))


def _counts_rows(column: Column) -> bool:
    count = len(column.cells)
    return any([*column.cells] == [*map(str, range(first, first + count))] for first in (0, 1))
