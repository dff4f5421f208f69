"""What a command gives back: text for people, data for programs, and an exit code."""

import json
import os
import sys
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ncet_dsl.errors import NCETError
from ncet_dsl.records import json_values


class Exit(IntEnum):
    """The exit codes. 2 is also what argparse gives for a wrong command line."""

    OK = 0
    VIOLATED = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    FAILED = 4
    INTERRUPTED = 130


@dataclass(frozen=True)
class Report:
    text: str
    data: dict[str, Any]
    code: Exit = Exit.OK

    def as_json(self) -> str:
        return json.dumps(json_values(self.data), allow_nan=False)


def one_line(message: object) -> str:
    """The message without line breaks, and with control characters spelled out."""
    text = " ".join(str(message).split())
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def is_bad_input(error: Exception) -> bool:
    """Whether the cause is in the user's files or options, rather than a fault of ours."""
    return isinstance(error, NCETError) or (isinstance(error, OSError) and bool(error.filename))


def describe(error: Exception) -> str:
    """What to tell the user."""
    if not is_bad_input(error):
        return "out of memory" if isinstance(error, MemoryError) else f"unexpected {error!r}"
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else str(error)


def remark(message: object) -> None:
    """Print a line that is no result, on standard error."""
    print(f"ncet-dsl: {one_line(message)}", file=sys.stderr)


def show(text: str) -> None:
    """Print now, whatever the terminal's encoding, and whether or not anybody still reads."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as after `| head`; Python flushes once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
