"""Identifiers and string literals: the only two ways for the user's text into the source."""

import builtins
import keyword
import re
from collections.abc import Iterable
from itertools import count

from ncet_dsl import layers
from ncet_dsl.dsl.module import Module
from ncet_dsl.export.python_source.syntax import Code, Path

_OURS = {"nd", "np", "self", "build", "builder", "model", "replace", "Float", "Ref", "name", "_"}
_SHADOWED = {name for name in dir(builtins) if name != "input"}


def string(text: str) -> Code:
    """A literal for any text."""
    return Code(f'"{escaped(text)}"')


def escaped(text: str) -> str:
    """The text as it must stand between double quotes, on one line and with nothing invisible."""
    special = {"\\": "\\\\", '"': '\\"'}
    return "".join(special.get(c) or (c if c.isprintable() else ascii(c)[1:-1]) for c in text)


def path_of(name: str) -> Path:
    """A dotted name, split. One with an empty part stays whole."""
    parts = tuple(name.split("."))
    return parts if all(parts) else (name,) * bool(name)


def is_index(part: str) -> bool:
    """Whether a list would give its item this name."""
    return re.fullmatch(r"0|[1-9][0-9]{0,5}", part) is not None


def is_plain(text: str) -> bool:
    """Whether the text is an ordinary identifier. Python would normalise one that is not ASCII."""
    return re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", text) is not None and not keyword.iskeyword(text)


def is_attribute(text: str) -> bool:
    return is_plain(text) and text != "forward" and not hasattr(Module, text)


def identifier(text: str, fallback: str) -> str:
    """An identifier that recalls the text."""
    words = "_".join(re.findall(r"[A-Za-z0-9]+", text))[-40:].strip("_")
    return words if is_plain(words) else "_".join(filter(None, [fallback, words]))


class Namespace:
    """Gives out identifiers that no other has."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    @classmethod
    def of_file(cls) -> "Namespace":
        return cls({*_OURS, *_SHADOWED, *layers.__all__})

    def within(self) -> "Namespace":
        """The namespace of a function, whose variables must hide nothing of this one."""
        return Namespace(self._taken)

    def new(self, stem: str) -> str:
        joint = "_" if stem[-1].isdigit() or stem.isupper() else ""
        names = (stem if k == 1 else f"{stem}{joint}{k}" for k in count(1))
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def __contains__(self, name: str) -> bool:
        return name in self._taken
