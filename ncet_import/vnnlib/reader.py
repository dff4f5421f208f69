"""From a VNN-LIB file to a property."""

import re

import numpy as np

from ncet_dsl.errors import FormatError, InvalidBoundsError, ResourceLimitError
from ncet_dsl.files import FilePath
from ncet_dsl.ir.graph import Graph
from ncet_dsl.options import checked
from ncet_dsl.properties.formulas import is_empty, regions_of
from ncet_dsl.properties.property import Property, UnsafeSet, flat_sizes
from ncet_dsl.properties.unsafe import UnsafeRegion
from ncet_import.text_files import read_text
from ncet_import.vnnlib.syntax import Form, LineError, commands
from ncet_import.vnnlib.terms import Conjuncts, Reading, head_of

MAX_BYTES = 128 << 20

_VARIABLE = re.compile(r"([XY])_(0|[1-9]\d{0,17})", re.ASCII)
_WITHOUT_MEANING = {"set-logic", "set-info", "set-option", "check-sat", "get-model", "exit"}


@checked
def read_vnnlib(path: FilePath, graph: Graph) -> Property:
    """Read a VNN-LIB file, plain or gzipped, as a property of `graph`.

    The file describes the unsafe set, so the property is violated where all its assertions hold.
    `X_i` and `Y_j` count through the inputs and the outputs in order, each flattened in C order.
    Numbers are read as the nearest float64.

    Raises:
        FormatError: The file is not valid, does not fit the network, or is past a limit: 128 MiB,
            parentheses 200 deep, 100,000 cases.
        InvalidBoundsError: An input is unbounded, or its limits are crossed in every case.
    """
    script = _Script(*flat_sizes(graph))
    try:
        for command in commands(read_text(path, MAX_BYTES)):
            script.run(command)
        regions = script.regions()
    except LineError as error:
        raise FormatError(f"{path}:{error}") from None
    except ResourceLimitError as error:
        raise FormatError(f"{path}:{script.line}: {error}") from None
    possible = tuple(region for region in regions if not is_empty(region))
    for region in possible or regions:
        for wrong, problem in (
            (region.lower > region.upper, "has a lower bound above its upper bound"),
            (np.isinf(region.lower), "is unbounded: it has no lower bound"),
            (np.isinf(region.upper), "is unbounded: it has no upper bound"),
        ):
            if wrong.any():
                name = f"X_{wrong.argmax()}"
                raise InvalidBoundsError(f"{path}:{script.declared[name]}: {name} {problem}")
    return UnsafeSet(flat_sizes(graph), possible)


class _Script:
    def __init__(self, inputs: int, outputs: int) -> None:
        self.sizes = {"X": inputs, "Y": outputs}
        self.reading = Reading(inputs + outputs)
        self.declared: dict[str, int] = {}
        self.asserted: Conjuncts = []
        self.line = 1

    def run(self, command: Form) -> None:
        head, self.line = head_of(command), command.line
        if head == "assert" and len(command) == 2:
            self.asserted += self.reading.conjuncts(command[1], self.line)
        elif (head, command[2:]) in (("declare-const", ["Real"]), ("declare-fun", [[], "Real"])):
            self._declare(command[1] if isinstance(command[1], str) else "(...)")
        elif head in ("vnnlib-version", "declare-network"):
            raise LineError(
                self.line, "this is VNN-LIB 2. Write it with flat variables X_i and Y_j instead."
            )
        elif head not in _WITHOUT_MEANING:
            raise LineError(
                self.line,
                f"expected (declare-const NAME Real) or (assert FORMULA), but this {head[:40]!r} "
                "is neither; check its parentheses",
            )

    def _declare(self, name: str) -> None:
        match = _VARIABLE.fullmatch(name)
        if not match:
            raise LineError(self.line, f"a variable is named X_i or Y_j, not {name[:40]!r}")
        if name in self.declared:
            raise LineError(self.line, f"{name} was declared on line {self.declared[name]}")
        letter, index = match[1], int(match[2])
        if index >= self.sizes[letter]:
            raise LineError(self.line, f"{name} is declared, but {self._count(letter)}")
        self.declared[name] = self.line
        self.reading.columns[name] = index + (self.sizes["X"] if letter == "Y" else 0)

    def _count(self, letter: str) -> str:
        return f"the network has {self.sizes[letter]} {'inputs' if letter == 'X' else 'outputs'}"

    def regions(self) -> tuple[UnsafeRegion, ...]:
        for letter, size in self.sizes.items():
            lines = [line for name, line in self.declared.items() if name[0] == letter]
            # A file that says nothing of the outputs need not declare them.
            if len(lines) != size and (lines or letter == "X"):
                reason = f"{len(lines)} {letter} variables are declared, but {self._count(letter)}"
                raise LineError(max(lines, default=1), reason)
        return regions_of(self.reading.formula(self.asserted, self.line), *self.sizes.values())
