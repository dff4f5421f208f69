"""How an answer came about, and answers as JSON."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, is_dataclass
from math import isfinite
from typing import Any

from ncet_dsl.files import FilePath, atomic_writer
from ncet_dsl.version import __version__

_FORMAT = 1


@dataclass
class Record:
    """What a call was asked and how much work it did. It is filled in while the call runs.

    Attributes:
        call: The name of the function.
        options: Its keyword options, with the defaults filled in.
        network_hash: A SHA-256 of the graph's operators, wiring and weights.
        claim_hash: A SHA-256 of the input set and of the property or objective.
        domains: How many parts of the problem branching bounded.
        turns: For each method, how often it ran.
        seconds: For each method, how long it ran.
        version: That of the library.
    """

    call: str = ""
    options: dict[str, Any] = field(default_factory=dict)
    network_hash: str | None = None
    claim_hash: str | None = None
    domains: int = 0
    turns: dict[str, int] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    version: str = __version__

    def count_turn(self, method: str, seconds: float) -> None:
        """Add a turn of a method."""
        self.turns[method] = self.turns.get(method, 0) + 1
        self.seconds[method] = self.seconds.get(method, 0.0) + seconds


_CURRENT: ContextVar[Record] = ContextVar("record")


@contextmanager
def recording(record: Record) -> Iterator[Record]:
    """Make this the current record of the thread, for the length of the block."""
    token = _CURRENT.set(record)
    try:
        yield record
    finally:
        _CURRENT.reset(token)


def current_record() -> Record:
    """The record of the call that is under way, or else one that nobody reads."""
    return _CURRENT.get(None) or Record()


class JsonAnswer:
    """A dataclass that can be written as JSON."""

    def to_json(self, path: FilePath | None = None) -> str:
        """The answer and its record as one JSON object, which is also written to any `path`."""
        entries = json_values(self, without="certificate")
        text = json.dumps({"format": _FORMAT, **entries}, allow_nan=False) + "\n"
        if path is not None:
            with atomic_writer(path) as file:
                file.write(text.encode())
        return text


def json_values(value: Any, without: str = "") -> Any:
    """The value in JSON's types, `without` a field of that name.

    JSON has no infinity, so it becomes a string that Python and JavaScript read as a number.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in fields(value) if f.name != without}
    if isinstance(value, Mapping):
        return {key: json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_values(item) for item in value]
    if isinstance(value, float) and not isfinite(value):
        return json.dumps(value)
    return value
