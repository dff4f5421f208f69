"""The variables of each dialect, as columns: first all inputs, then all that networks compute."""

import re
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ncet_import.vnnlib.declarations import Network, Variable, integer_output
from ncet_import.vnnlib.runs import declarations_in
from ncet_import.vnnlib.syntax import Form, LineError, Run
from ncet_import.vnnlib.terms import UnknownVariableError

_FLAT_NAME = re.compile(r"([XY])_(0|[1-9]\d{0,17})", re.ASCII)
_ELEMENT = re.compile(r"(\w+)\s*(?:\[([\d,\s]{0,200})\])?", re.ASCII)
_REMEMBERED_ELEMENTS = 100_000


class FlatVariables:
    """The `X_i` and `Y_j` of VNN-LIB 1, which are declared one by one."""

    expected = "(declare-const NAME Real) or (assert FORMULA)"

    def __init__(self, text: str, inputs: int, outputs: int) -> None:
        self._text, self._sizes = text, {"X": inputs, "Y": outputs}
        self.width = inputs + outputs
        self.is_integer = np.zeros(inputs, dtype=bool)
        self.columns: dict[str, int] = {}

    def declare(self, command: Form) -> bool:
        """Take in a declaration. False if the command is none."""
        match command:
            case ["declare-const", name, kind] | ["declare-fun", name, [], kind] if kind in (
                "Real",
                "Int",
            ):
                self._add(name if isinstance(name, str) else "(...)", str(kind), command.line)
                return True
        return False

    def declare_all(self, run: Run) -> None:
        """Take in the declarations of a run."""
        for count, (name, kind) in enumerate(declarations_in(run)):
            try:
                self._add(name, kind, run.line)
            except LineError:  # fail again, on the declaration's own line
                self.declare([form for form in run.forms() if form.head != "assert"][count])

    def check_complete(self) -> None:
        """Refuse a file that leaves out variables."""
        inputs = sum(column < self._sizes["X"] for column in self.columns.values())
        for letter, count in (("X", inputs), ("Y", len(self.columns) - inputs)):
            # A file that says nothing of the outputs need not declare them.
            if count != self._sizes[letter] and (count or letter == "X"):
                last = next((name for name in reversed(self.columns) if name[0] == letter), None)
                reason = f"{count} {letter} variables are declared, but {self._count(letter)}"
                raise LineError(self._line_of(last) if last else 1, reason)

    def input_at(self, column: int) -> tuple[str, int]:
        """The name of an input, and the line that declares it."""
        return f"X_{column}", self._line_of(f"X_{column}")

    def _add(self, name: str, kind: str, line: int) -> None:
        match = _FLAT_NAME.fullmatch(name)
        if not match:
            raise LineError(line, f"a variable is named X_i or Y_j, not {name[:40]!r}")
        if name in self.columns:
            raise LineError(line, f"{name} was declared on line {self._line_of(name)}")
        letter, index = match[1], int(match[2])
        if index >= self._sizes[letter]:
            raise LineError(line, f"{name} is declared, but {self._count(letter)}")
        if kind == "Int":
            if letter == "Y":
                raise integer_output(name, line)
            self.is_integer[index] = True
        self.columns[name] = index + (self._sizes["X"] if letter == "Y" else 0)

    def _count(self, letter: str) -> str:
        return f"the network has {self._sizes[letter]} {'inputs' if letter == 'X' else 'outputs'}"

    def _line_of(self, name: str) -> int:
        """Sought only for an error, since runs do not keep the line of each declaration."""
        uses = re.finditer(rf";.*|({name})\b", self._text)
        return self._text.count("\n", 0, next((m.start() for m in uses if m[1]), 0)) + 1


class TensorVariables:
    """The tensors of VNN-LIB 2, which are declared with their networks."""

    expected = "(assert FORMULA) after the networks"

    def __init__(self, networks: Sequence[Network]) -> None:
        inputs = [v for network in networks for v in network.inputs if not v.is_initialized]
        computed = [v for network in networks for v in network.computed]
        self.is_integer = np.repeat([v.is_integer for v in inputs], [v.size for v in inputs])
        self._starts: dict[Variable, int] = {}
        self.width = 0
        for variable in (*inputs, *computed):
            self._starts[variable] = self.width
            self.width += variable.size
        declared = [variable for network in networks for variable in network.variables]
        self.columns = _Elements({v.name: (v, self._starts.get(v)) for v in declared})

    def declare(self, command: Form) -> bool:
        """No declaration may follow the networks."""
        return False

    def declare_all(self, run: Run) -> None:
        """Refuse a run that holds a declaration."""
        if declarations_in(run):
            line = next(form.line for form in run.forms() if form.head != "assert")
            raise LineError(line, f"expected {self.expected}, not a declaration")

    def check_complete(self) -> None:
        """The networks have been matched already."""

    def input_at(self, column: int) -> tuple[str, int]:
        """The name of an element of an input, and the line that declares it."""
        variable, start = next((v, s) for v, s in self._starts.items() if column < s + v.size)
        index = ",".join(map(str, np.unravel_index(column - start, variable.shape)))
        return f"{variable.name}[{index}]" if index else variable.name, variable.line


Variables: TypeAlias = FlatVariables | TensorVariables


class _Elements(dict[str, int]):
    """The column of each element such as `X[0, 2]`, worked out when it is looked up."""

    def __init__(self, declared: dict[str, tuple[Variable, int | None]]) -> None:
        self._declared = declared

    def __missing__(self, word: str) -> int:
        match = _ELEMENT.fullmatch(word)
        if not match:
            raise KeyError(word)
        variable, start = self._declared[match[1]]
        if start is None:
            raise UnknownVariableError(
                f"{variable.name} has an initializer, so the network holds it constant and no "
                "assertion can name it"
            )
        if len(self) == _REMEMBERED_ELEMENTS:
            self.clear()
        column = self[word] = start + _offset(variable, match[2], word)
        return column


def _offset(variable: Variable, indices: str | None, word: str) -> int:
    offset, listed = 0, indices.split(",") if indices and indices.strip() else []
    try:
        for index, size in zip(map(int, listed), variable.shape, strict=True):
            if index >= size:
                raise ValueError
            offset = offset * size + index
    except ValueError:
        raise UnknownVariableError(
            f"{word[:60]!r} is no element of {variable.name}, whose shape is "
            f"{list(variable.shape)}. Give one index for each axis, counted from 0."
        ) from None
    return offset
