"""The line of the user's code that an operation came from."""

import linecache
import sys
from dataclasses import dataclass
from types import FrameType

_LIBRARY_PACKAGES = frozenset({"ncet_dsl", "ncet_import", "jaxtyping", "beartype", "contextlib"})


@dataclass(frozen=True, slots=True)
class SourceLine:
    """A place in a file. `line` is 0 where the file has no lines, as in ONNX."""

    file: str
    line: int = 0
    text: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.text}" if self.text else place


def _user_frame() -> tuple[FrameType, int]:
    frame, depth = sys._getframe(1), 1
    while frame.f_back is not None:
        package = str(frame.f_globals.get("__name__", "")).partition(".")[0]
        if package not in _LIBRARY_PACKAGES:
            break
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> SourceLine:
    """The innermost running line outside this library."""
    frame, _ = _user_frame()
    file = frame.f_code.co_filename
    return SourceLine(file, frame.f_lineno, linecache.getline(file, frame.f_lineno).strip())


def user_stack_level() -> int:
    """The `stacklevel` with which the caller's warning points at the user's line."""
    return _user_frame()[1] - 1


def located(message: object, source: SourceLine | None) -> str:
    """The message, followed by the place that it is about."""
    return f"{message}\n  at {source}" if source else str(message)
