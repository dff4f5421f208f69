"""The networks that a VNN-LIB 2 file declares."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from ncet_import.vnnlib.syntax import Expression, Form, LineError

MAX_NETWORKS = 100

_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_TYPE_AND_SHAPE = re.compile(r"(\w+)\s*\[\s*(\d{1,18}(?:\s*,\s*\d{1,18})*)?\s*\]", re.ASCII)
_REAL_TYPE = re.compile(r"real|b?float(16|32|64)|float[48]e\w+", re.IGNORECASE)
_INTEGER_TYPE = re.compile(r"int|u?int(4|8|16|32|64)", re.IGNORECASE)
_ROLES = {
    "declare-input": "(declare-input NAME TYPE [SIZES])",
    "declare-hidden": '(declare-hidden NAME TYPE [SIZES] "ONNX VALUE")',
    "declare-output": "(declare-output NAME TYPE [SIZES])",
}


@dataclass(frozen=True)
class Variable:
    """A declared tensor.

    Attributes:
        value: For a hidden variable, the name of the value in the network.
        is_initialized: Whether this input is one that the network stores, such as a weight.
    """

    name: str
    type: str
    shape: tuple[int, ...]
    line: int
    value: str = ""
    is_initialized: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_integer(self) -> bool:
        return bool(_INTEGER_TYPE.fullmatch(self.type))


@dataclass(frozen=True)
class Network:
    """A declared network.

    Attributes:
        relation: "equal-to", "isomorphic-to", or empty.
        other: The name of the network that the relation points at.
    """

    name: str
    line: int
    relation: str
    other: str
    inputs: tuple[Variable, ...]
    hidden: tuple[Variable, ...]
    outputs: tuple[Variable, ...]

    @property
    def owner(self) -> str:
        """The name of the network whose file this one runs."""
        return self.other if self.relation == "equal-to" else self.name

    @property
    def computed(self) -> tuple[Variable, ...]:
        return (*self.hidden, *self.outputs)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (*self.inputs, *self.computed)


def major_version(form: Form) -> int:
    """What a `vnnlib-version` command says."""
    text = "".join(part if isinstance(part, str) else "?" for part in form[1:])
    match = re.fullmatch(r"<?([12])(\.\d+)*>?", text)
    if not match:
        raise LineError(form.line, f"expected the version <2.0> or another 2.x, not {text[:40]!r}")
    return int(match[1])


def networks_of(forms: Sequence[Form]) -> tuple[Network, ...]:
    """Read the `declare-network` commands of a file."""
    if len(forms) > MAX_NETWORKS:
        raise LineError(forms[-1].line, f"there are over {MAX_NETWORKS} networks, the limit")
    networks = tuple(map(_network, forms))
    _check_unique(networks)
    _check_unique([variable for network in networks for variable in network.variables])
    originals = [network.name for network in networks if not network.relation]
    for network in networks:
        if network.relation and network.other not in originals:
            raise LineError(
                network.line,
                f"{network.relation} must name a network that has no such clause itself, "
                f"and {network.other[:40]!r} is not among {originals}",
            )
    return networks


def _check_unique(declared: Sequence[Network | Variable]) -> None:
    seen: dict[str, int] = {}
    for item in declared:
        if item.name in seen:
            raise LineError(item.line, f"{item.name} was declared on line {seen[item.name]}")
        seen[item.name] = item.line


def _network(form: Form) -> Network:
    name, relation, other = _name(form), "", ""
    variables: dict[str, list[Variable]] = {role: [] for role in _ROLES}
    for position, part in enumerate(form[2:]):
        if isinstance(part, str):
            raise LineError(form.line, f"expected a declaration in parentheses, not {part[:40]!r}")
        if position == 0 and part.head in ("equal-to", "isomorphic-to") and len(part) == 2:
            relation, other = part.head, _name(part)
        elif part.head in _ROLES:
            variables[part.head].append(_variable(part))
        else:
            raise LineError(
                part.line,
                f"expected declare-input, declare-hidden or declare-output, not {part.head[:40]!r}"
                "; check the parentheses of declare-network",
            )
    inputs, hidden, outputs = map(tuple, variables.values())
    if not (inputs and outputs):
        raise LineError(form.line, f"network {name} must declare an input and an output")
    for variable in (*hidden, *outputs):
        if variable.is_integer:
            raise integer_output(variable.name, variable.line)
    return Network(name, form.line, relation, other, inputs, hidden, outputs)


def integer_output(name: str, line: int) -> LineError:
    """The refusal of a computed value that is declared as an integer."""
    return LineError(
        line, f"{name} is declared as an integer, but only inputs can be Int; declare it real"
    )


def _name(form: Form) -> str:
    name: Expression = form[1] if len(form) > 1 else ""
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise LineError(form.line, f"{form.head} needs a name: a letter, then letters, digits or _")
    return name


def _variable(form: Form) -> Variable:
    name = _name(form)
    typed, *rest = [part if isinstance(part, str) else "?" for part in form[2:]] or [""]
    match = _TYPE_AND_SHAPE.fullmatch(typed)
    is_initialized = (form.head, rest) == ("declare-input", ["initialized"])
    value = re.fullmatch(r'"([^"]+)"', " ".join(rest))
    ends_well = bool(value) if form.head == "declare-hidden" else is_initialized or not rest
    if not (match and ends_well):
        raise LineError(form.line, f"expected {_ROLES[form.head]}, with sizes like [1,3] or []")
    if not (_REAL_TYPE.fullmatch(match[1]) or _INTEGER_TYPE.fullmatch(match[1])):
        raise LineError(
            form.line, f"{match[1][:40]!r} is not a type of numbers, such as real, float32 or int32"
        )
    shape = tuple(map(int, re.findall(r"\d+", match[2] or "")))
    return Variable(name, match[1], shape, form.line, value[1] if value else "", is_initialized)
