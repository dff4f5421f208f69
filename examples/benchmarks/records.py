"""What a tool answered and what that cost, kept in a file with one JSON object a line."""

import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

Clock = Literal["wall", "cpu"]

PROVEN = ("optimal", "holds", "violated")


class Answer(BaseModel):
    """A tool's claim about one task.

    The status is one of ``PROVEN``, another status of ``nd.maximize`` or ``nd.verify``, or one of
    ``"timeout"``, ``"memory"`` and ``"error"``.
    """

    model_config = ConfigDict(ser_json_inf_nan="constants")

    status: str
    value: float | None = None
    bound: float | None = None
    binaries: int | None = None
    replayed: float | None = None
    file_bytes: int | None = None
    detail: str = ""
    point: list[float] | None = Field(default=None, exclude=True)


class Record(BaseModel):
    """One run of one tool on one task."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    tool: str
    task: str
    time_limit: float
    answer: Answer
    wall: float
    cpu: float
    peak_mb: float


def read_records(path: Path) -> list[Record]:
    """Read a results file, leaving out any line that an interruption cut short."""
    records = []
    lines = path.read_text(encoding="utf-8-sig").splitlines() if path.exists() else []
    for number, line in enumerate(lines, start=1):
        try:
            records.append(Record.model_validate_json(line))
        except ValidationError:
            if line.strip():
                print(f"{path}:{number}: not a complete result, skipped", file=sys.stderr)
    return records


def append_record(path: Path, record: Record) -> None:
    """Add a record on a line of its own, even after a line that was cut short."""
    path.parent.mkdir(parents=True, exist_ok=True)
    cut_short = path.exists() and path.read_bytes()[-1:] not in (b"", b"\n")
    with path.open("a", encoding="utf-8") as file:
        file.write("\n" * cut_short + record.model_dump_json() + "\n")
