"""Matching patterns that are written as ordinary functions of `Ref`s.

An operator's attributes can depend on its operands' shapes, which a pattern does not know. So a
pattern is traced twice: without shapes, for an outline that finds candidates, and then with each
candidate's shapes, for the exact comparison.
"""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from ncet_dsl.arrays import Array
from ncet_dsl.dsl.interpreter import Interpreter
from ncet_dsl.dsl.ref import Ref, handle_of
from ncet_dsl.errors import ArgumentError, BroadcastWarning, NCETError
from ncet_dsl.graph.topology import in_order
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.operator import Operator
from ncet_dsl.options import checked
from ncet_dsl.shapes.dims import Shape

COMMUTATIVE = {"add", "mul", "maximum", "minimum"}


@dataclass(frozen=True)
class Match:
    """One place where a pattern fits.

    Attributes:
        root: The node that the pattern's result matched.
        captures: The value that each argument, and each result of `.named()`, matched.
        nodes: The nodes that the pattern's operators matched.
    """

    root: str
    captures: Mapping[str, str]
    nodes: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "captures", dict(self.captures))
        object.__setattr__(self, "nodes", tuple(self.nodes))


@dataclass(eq=False)
class _Part:
    """An operator with its operands, a literal, or, with neither, an argument."""

    operator: Operator | None = None
    operands: tuple["_Part", ...] = ()
    literal: Array | None = None
    name: str = ""

    def outline(self) -> object:
        kind = self.operator.kind if self.operator else self.name
        return kind, *(operand.outline() for operand in self.operands)


class _Tracer(Interpreter):
    precedence = 1

    def __init__(self, blank_shape: Shape | None) -> None:
        self._blank_shape = blank_shape

    def result_shape(self, operator: Operator, shapes: Sequence[Shape]) -> Shape:
        return self._blank_shape or super().result_shape(operator, shapes)

    def constant(self, value: Array) -> Ref:
        return Ref(self, _Part(literal=value), value.shape)

    def apply(self, operator: Operator, operands: Sequence[Ref], shape: Shape) -> Ref:
        return Ref(self, _Part(operator, tuple(map(handle_of, operands))), shape)

    def is_constant(self, ref: Ref) -> bool:
        return True  # an argument may match a weight

    def value_of(self, ref: Ref) -> Array:
        if handle_of(ref).literal is None:
            raise ArgumentError("a pattern cannot read the value of its argument")
        return np.asarray(handle_of(ref).literal)

    def rename(self, ref: Ref, name: str) -> None:
        part = handle_of(ref)
        part.name = part.name or name


def argument_names(function: Callable[..., Ref]) -> list[str]:
    """The parameters of `function` that have no default."""
    if not callable(function):
        raise ArgumentError(f"a pattern is a function of Refs, not {type(function).__name__}")
    parameters = inspect.signature(function).parameters.values()
    return [
        p.name for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
    ]


def _trace(pattern: Callable[..., Ref], shapes: Sequence[Shape], blank: Shape | None) -> _Part:
    tracer = _Tracer(blank)
    arguments = zip(argument_names(pattern), shapes, strict=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", BroadcastWarning)
        result = pattern(*(Ref(tracer, _Part(name=name), shape) for name, shape in arguments))
    if not isinstance(result, Ref) or getattr(handle_of(result), "operator", None) is None:
        raise ArgumentError("a pattern must return one Ref, computed from its arguments")
    part: _Part = handle_of(result)
    return part


def _outlines(pattern: Callable[..., Ref]) -> list[_Part]:
    found, failures = {}, []
    count = len(argument_names(pattern))
    for rank, is_shared in product(range(1, 6), (True, False)):
        # The arguments after the first are often weights, some of which must be vectors.
        shapes = [(1,) * (rank if is_shared or not k else 1) for k in range(count)]
        try:
            part = _trace(pattern, shapes, (1,) * rank)
            found[part.outline()] = part
        except NCETError as error:
            failures.append(error)
    if not found:
        raise ArgumentError(f"the pattern cannot be traced without shapes: {failures[-1]}")
    return list(found.values())


def _bindings(
    graph: Graph, todo: list[tuple[_Part, str]], bound: dict[_Part, str], exact: bool
) -> Iterator[dict[_Part, str]]:
    """Every way to extend `bound` so that each part in `todo` matches its value."""
    if not todo:
        yield bound
        return
    (part, name), *rest = todo
    node = graph.node(name)
    orders = [node.operands if part.operands and part not in bound else ()]
    if part in bound:
        fits = bound[part] == name
    elif part.literal is not None:
        fits = name in graph.constants and _is_equal(graph.constants[name], part.literal)
    elif part.operator is not None:
        fits = part.operator == node.operator if exact else part.operator.kind == node.operator.kind
        fits = fits and len(part.operands) == len(node.operands)
        orders += [node.operands[::-1]] if node.operator.kind in COMMUTATIVE else []
    else:
        fits = True
    for order in orders if fits else ():
        pairs = list(zip(part.operands, order, strict=False))
        yield from _bindings(graph, pairs + rest, bound | {part: name}, exact)


def _is_equal(constant: Array, literal: Array) -> bool:
    """A literal of one element stands for any constant that is filled with it."""
    if literal.size == 1:
        return bool((constant == literal.item()).all())
    return np.array_equal(constant, literal)


def _captures(bound: dict[_Part, str]) -> dict[str, str]:
    return {part.name: name for part, name in bound.items() if part.name}


@checked
def match(
    graph: Graph, pattern: Callable[..., Ref], *, attributes: bool = True
) -> tuple[Match, ...]:
    """Every node at which `pattern` fits, such as `lambda a, b: nd.relu(a - b) + b`.

    Each argument matches any value, the same one at each use. Sums, products, maxima and minima
    match in either order.

    Args:
        graph: The graph.
        pattern: A function of `Ref`s that returns one.
        attributes: False ignores strides, slopes, axes and the like.
    """
    outlines, names = _outlines(pattern), argument_names(pattern)

    @cache
    def with_shapes(*shapes: Shape) -> _Part | None:
        try:
            return _trace(pattern, shapes, None)
        except NCETError:
            return None

    def fits(root: str) -> Iterator[dict[_Part, str]]:
        for outline in outlines:
            for rough in _bindings(graph, [(outline, root)], {}, exact=False):
                captures = _captures(rough)
                if unused := [name for name in names if name not in captures]:
                    raise ArgumentError(f"the pattern does not use its arguments {unused}")
                if not attributes:
                    yield rough
                elif traced := with_shapes(*(graph.node(captures[k]).shape for k in names)):
                    exact = _bindings(graph, [(traced, root)], {}, exact=True)
                    yield from (bound for bound in exact if _captures(bound) == captures)

    found = ((node.name, next(fits(node.name), None)) for node in graph.nodes)
    return tuple(
        Match(root, _captures(bound), in_order(graph, (bound[p] for p in bound if p.operator)))
        for root, bound in found
        if bound
    )
