"""The tables of what converts each operator."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from ncet_dsl.dsl.ref import Ref
from ncet_import.onnx_reader.nodes.call import Call
from ncet_import.onnx_reader.nodes.values import Value

Result: TypeAlias = Value | Ref | Sequence[Value | Ref]
"""The outputs of a node. A bare `Ref` has the rank and element type of the first operand."""
Converter = TypeVar("Converter", bound=Callable[[Call], Result])
Pattern = TypeVar("Pattern", bound=Callable[[Call], Value | None])

CONVERTERS: dict[str, Callable[[Call], Result]] = {}
PATTERNS: dict[str, list[Callable[[Call], Value | None]]] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    """Register the converter of these operators."""

    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def ends_pattern(*op_types: str) -> Callable[[Pattern], Pattern]:
    """Register a function that converts several nodes as one, or gives None."""

    def register(pattern: Pattern) -> Pattern:
        for op_type in op_types:
            PATTERNS.setdefault(op_type, []).append(pattern)
        return pattern

    return register
