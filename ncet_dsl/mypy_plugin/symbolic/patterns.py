"""Shape strings in jaxtyping's notation: reading them, writing them, and matching against them."""

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ncet_dsl.mypy_plugin.symbolic.sizes import UNKNOWN, Size, Symbol
from ncet_dsl.shapes.dims import differ, is_definite

_ARITHMETIC: dict[type, Callable[[Any, Any], Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Div: operator.floordiv,
}


@dataclass(frozen=True)
class Axes:
    """Any number of axes: `*batch`, or `...` when they have no name."""

    name: str = ""

    def __repr__(self) -> str:
        return f"*{self.name}" if self.name else "..."


StaticShape: TypeAlias = tuple["int | Symbol | Axes", ...]
ANY_SHAPE: StaticShape = (Axes(),)


def shape_text(shape: StaticShape) -> str:
    """`shape` in jaxtyping's notation."""
    return " ".join(map(repr, shape))


def is_pattern(text: str) -> bool:
    """Whether jaxtyping would take `text` for a shape."""
    tokens = _tokens(text)
    return sum(map(_is_variadic, tokens)) <= 1 and all(
        "," not in token or "(" in token for token in tokens
    )


@dataclass
class Bindings:
    """What the names in shape strings stand for. Any other name is unknown."""

    sizes: dict[str, Size] = field(default_factory=dict)
    axes: dict[str, StaticShape] = field(default_factory=dict)

    def declare(self, pattern: str, new_size: Callable[[str], Size]) -> None:
        """Give each new name of `pattern` a size, as inside the function that it annotates."""
        for token in _tokens(pattern):
            if _is_name(token) and token not in self.sizes:
                self.sizes[token] = new_size(token)
            elif token[0] == "*" and _is_name(token[1:]):
                self.axes.setdefault(token[1:], (Axes(token[1:]),))

    def shape(self, pattern: str) -> StaticShape:
        """The shape that `pattern` describes."""
        shape: list[Size | Axes] = []
        for token in _tokens(pattern):
            shape += (
                self.axes.get(token[1:], ANY_SHAPE) if _is_variadic(token) else [self._size(token)]
            )
        return tuple(shape)

    def mismatch(self, pattern: str, shape: StaticShape) -> str | None:
        """Bind the new names of `pattern` to `shape`, and say why the two do not fit, if so."""
        tokens = _tokens(pattern)
        run = next((i for i, token in enumerate(tokens) if _is_variadic(token)), None)
        open_ended = [i for i, size in enumerate(shape) if isinstance(size, Axes)]
        needed = len(tokens) - (run is not None)
        present = len(shape) - len(open_ended)
        if (run is None and present > needed) or (not open_ended and present < needed):
            return f"its rank is {present}, not {needed}"
        # Axes pair up from both ends, as far as the first run of axes on either side.
        front = min([len(tokens) if run is None else run, *open_ended])
        back = min(
            len(tokens) - (front if run is None else run + 1),
            len(shape) - (open_ended[-1] + 1 if open_ended else front),
        )
        for position in [*range(front), *range(-back, 0)]:
            if problem := self._size_mismatch(tokens[position], shape[position]):
                return problem
        middle = shape[front : len(shape) - back]
        if run is not None and front + back == needed:
            return self._run_mismatch(tokens[run], middle)
        return None

    def _size_mismatch(self, token: str, size: Any) -> str | None:
        if token[0] == "#":
            if not is_definite(size) or size == 1:
                return None
            token = token[1:]
        if _is_name(token) and self.sizes.get(token, UNKNOWN) is UNKNOWN:
            self.sizes[token] = size
        expected = self._size(token)
        if not differ(size, expected):
            return None
        if repr(expected) == token:
            return f"{size} is not {token}"
        return f"{token} is {expected} here, not {size}"

    def _run_mismatch(self, token: str, run: StaticShape) -> str | None:
        if not _is_name(token[1:]) or token[0] != "*":
            return None
        if self.axes.get(token[1:], ANY_SHAPE) == ANY_SHAPE:
            self.axes[token[1:]] = run
        expected = self.axes[token[1:]]
        if ANY_SHAPE[0] in (*run, *expected):
            return None
        if len(run) != len(expected) or any(map(differ, run, expected)):
            return f"{token} is {expected} here, not {run}"
        return None

    def _size(self, token: str) -> Size:
        if token[0] in "#_?":
            return UNKNOWN
        if token.isidentifier():  # even a keyword, such as "in"
            return self.sizes.get(token, UNKNOWN)
        try:
            return self._evaluate(ast.parse(token, mode="eval").body)
        except (SyntaxError, ZeroDivisionError):
            return UNKNOWN

    def _evaluate(self, node: ast.expr) -> Size:
        match node:
            case ast.Constant(value=int(value)):
                return value
            case ast.Name(id=name):
                return self.sizes.get(name, UNKNOWN)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._evaluate(operand)
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ARITHMETIC:
                return _ARITHMETIC[type(sign)](self._evaluate(left), self._evaluate(right))
        return UNKNOWN


def _tokens(pattern: str) -> list[str]:
    """The axes of a pattern, without labels such as the `rows=` of `rows=4`."""
    return [
        (token.partition("=")[2] or "_") if token.count("=") == 1 else token
        for token in pattern.split()
    ]


def _is_name(token: str) -> bool:
    return token.isidentifier() and not token.startswith("_")


def _is_variadic(token: str) -> bool:
    return token == "..." or token.lstrip("#_?").startswith("*")
