"""Proofs that a formula with comparisons in it is continuous, and its form without them.

An importer writes `x > 0` as `Jump`, and `where`, masks and signs as arithmetic on jumps. Two
kinds of formula are then recognised: any piecewise-linear function of one value, and a choice
between linear branches whose difference is a multiple of the compared difference.
"""

from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

import ncet_dsl as nd
from ncet_dsl import Graph, Node, Operator, Ref
from ncet_dsl.arrays import Array
from ncet_dsl.errors import ExactnessContractError
from ncet_dsl.ir.lowering import Lowering, Operand
from ncet_dsl.ir.operator import Tensor
from ncet_dsl.shapes.dims import Shape

Line: TypeAlias = tuple[Any, Any]
"""A slope and an intercept."""
Form: TypeAlias = dict[str, Any]
"""The coefficient of each named value. The name "" stands for the number 1."""

_ROUNDING = 2.0**-49
_ARITHMETIC = ("add", "sub", "neg", "mul", "div")


class Jump(Operator):
    """1 where the operand is positive, else 0. It never stays in an imported graph."""

    kind = "jump"

    def shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def evaluate(self, *values: Tensor) -> Tensor:
        return (values[0] > 0) * 1.0

    def lower(self, target: Lowering, *operands: Operand) -> int:
        raise ExactnessContractError("a jump has no faithful form")


class _UnprovenError(Exception):
    pass


def without_jumps(
    graph: Graph, jumping: Collection[str], refs: Mapping[str, Ref], rounding: float = _ROUNDING
) -> tuple[Ref, set[str]] | None:
    """The graph's only output without jumps, if it provably has none.

    Args:
        graph: The graph built so far.
        jumping: The nodes that are elementwise formulas with jumps in them.
        refs: The values that the result may be written with, by name.
        rounding: The relative error of the constants: 0.1 in Python is not 0.1 in float32.

    Returns:
        The new value, and the constant nodes whose values the proof rests on.
    """
    root = graph.node(graph.output_names[0])
    for proof in (_OneVariable, _OneSwitch):
        attempt = proof(graph, root, {*jumping, root.name}, refs, rounding)
        try:
            with np.errstate(all="ignore"):
                result = attempt.result()
        except _UnprovenError:
            continue
        full = result if result.shape == root.shape else nd.expand(result, root.shape)
        return full, attempt.constants
    return None


def _require(condition: object) -> None:
    if not condition:
        raise _UnprovenError


class _Proof:
    def __init__(
        self, graph: Graph, root: Node, jumping: set[str], refs: Mapping[str, Ref], rounding: float
    ) -> None:
        self.rounding = rounding
        self.graph, self.root, self.jumping, self.refs = graph, root, jumping, refs
        self.constants: set[str] = set()

    def constant(self, name: str) -> Array:
        self.constants.add(name)
        return self.graph.constants[name]

    def ref(self, name: str) -> Ref:
        _require(name in self.refs and name not in self.jumping)
        return self.refs[name]


class _OneVariable(_Proof):
    """Follows the formula's line on every interval between its kinks, and at each kink."""

    def result(self) -> Ref:
        self.base, self.nodes = self._formula()
        knots = np.zeros((1, *self.root.shape))
        for count in range(len(self.nodes)):
            knots = self._with_kinks(knots, count)
        slopes, intercepts = self._root_line(_between(knots))
        slope, intercept = self._root_line(knots)
        values = slope * knots + intercept
        for side in (slice(None, -1), slice(1, None)):
            terms = slopes[side] * knots, intercepts[side]
            _require(_cancels(terms[0] + terms[1] - values, self.rounding, *terms).all())
        return _curve(self.ref(self.base), knots, values, slopes)

    def _formula(self) -> tuple[str, list[Node]]:
        """The latest value that the root is an elementwise function of, and that function."""
        frontier = {self.root.name}
        nodes: list[Node] = []
        for node in reversed(self.graph.nodes):
            if frontier == {node.name} and node.name not in self.jumping:
                return node.name, nodes[::-1]
            if node.name in frontier:
                _require(node.operands)
                nodes.append(node)
                frontier.remove(node.name)
                frontier.update(filter(self.graph.depends_on_input, node.operands))
        raise _UnprovenError

    def _lines(self, probes: Array, count: int) -> dict[str, Line]:
        """The line that each of the first `count` nodes follows at the probes."""
        lines: dict[str, Line] = {self.base: (np.float64(1), np.float64(0))}
        for position, node in enumerate(self.nodes[: count + 1]):
            for name in node.operands:
                if name not in lines:
                    lines[name] = (np.float64(0), self.constant(name))
            if position < count:
                lines[node.name] = _line(node, [lines[name] for name in node.operands], probes)
        return lines

    def _root_line(self, probes: Array) -> list[Array]:
        line = self._lines(probes, len(self.nodes))[self.root.name]
        return [np.broadcast_to(part, probes.shape) for part in line]

    def _with_kinks(self, knots: Array, count: int) -> Array:
        node, lines = self.nodes[count], self._lines(_between(knots), count)
        edge = np.full_like(knots[:1], np.inf)
        lows, highs = np.concatenate([-edge, knots]), np.concatenate([knots, edge])
        found = list(knots)
        for slope, intercept in _switches(node, [lines[name] for name in node.operands]):
            roots = -intercept / slope
            inside = (lows < roots) & (roots < highs)
            rows = zip(np.where(inside, roots, knots[0]), inside, strict=True)
            found += [row for row, is_new in rows if is_new.any()]
        return np.sort(found, axis=0)


def _between(knots: Array) -> Array:
    first, last = knots[:1], knots[-1:]
    middles = (knots[1:] + knots[:-1]) / 2
    return np.concatenate([first - 1 - abs(first), middles, last + 1 + abs(last)])


def _cancels(total: Any, rounding: float, *terms: Any) -> Any:
    return abs(total) <= rounding * sum(map(abs, terms))


def _switches(node: Node, operands: list[Line]) -> list[Line]:
    """The lines at whose roots the node changes its own line."""
    (a, b), *others = operands
    if node.operator.kind in ("jump", "prelu"):
        return [(a, b)]
    if node.operator.kind in ("maximum", "minimum"):
        return [(a - c, b - d) for c, d in others]
    if hasattr(node.operator, "curve") and hasattr(curve := node.operator.curve(), "knots"):
        return [(a, b - knot) for knot in curve.knots[:, 0]]
    _require(node.operator.kind in _ARITHMETIC)
    return []


def _line(node: Node, operands: list[Line], probes: Array) -> Line:
    (a, b), (c, d) = operands[0], operands[-1]
    value = a * probes + b
    match node.operator.kind:
        case "add":
            return a + c, b + d
        case "sub":
            return a - c, b - d
        case "neg":
            return -a, -b
        case "mul":
            _require(not np.any((a != 0) & (c != 0)))
            return a * d + b * c, b * d
        case "div":
            _require(not np.any(c) and np.all(d))
            return a / d, b / d
        case "jump":
            return np.float64(0), 1.0 * ((value > 0) & ~_cancels(value, _ROUNDING, a * probes, b))
        case "prelu":
            return np.where(value > 0, a, a * d), np.where(value > 0, b, b * d)
        case "maximum" | "minimum":
            first = (value > c * probes + d) == (node.operator.kind == "maximum")
            return np.where(first, a, c), np.where(first, b, d)
    curve = node.operator.curve()  # type: ignore[attr-defined]
    piece = np.searchsorted(curve.knots[:, 0], value)
    slope, anchor = curve.slopes[piece, 0], np.maximum(piece - 1, 0)
    return slope * a, curve.values[anchor, 0] + slope * (b - curve.knots[anchor, 0])


def _curve(x: Ref, knots: Array, values: Array, slopes: Array) -> Ref:
    """The continuous curve through the knots, each of which may differ from unit to unit."""
    slopes = slopes.copy()
    for k in range(1, len(knots)):
        slopes[k] = np.where(knots[k] == knots[k - 1], slopes[k - 1], slopes[k])
    bends = np.diff(slopes, axis=0)
    kinks = [k for k in range(len(knots)) if bends[k].any()]
    tables = [table.reshape(len(table), -1) for table in (knots, values, slopes)]
    if kinks and all((table == table[:, :1]).all() for table in tables):
        xs, ys, (left, *_, right) = tables[0][kinks, 0], tables[1][kinks, 0], tables[2][:, 0]
        if len(kinks) == 1 and xs[0] == ys[0] == 0 and right == 1:
            return nd.leaky_relu(x, float(left)) if left else nd.relu(x)
        return nd.piecewise_linear(x, xs, ys, left_slope=float(left), right_slope=float(right))
    start = slopes[0] * x + (values[0] - slopes[0] * knots[0])
    return reduce(nd.add, [bends[k] * nd.relu(x - knots[k]) for k in kinks], start)


class _OneSwitch(_Proof):
    """Compares the linear formulas that hold on the two sides of the only jump."""

    def result(self) -> Ref:
        self.compared: str | None = None
        off, on = self._form(self.root.name, 0.0, {}), self._form(self.root.name, 1.0, {})
        _require(self.compared)
        switch, change = self._form(str(self.compared), 0.0, {}), _sum(on, off, -1.0)
        factor: Any = np.float64(0)
        for name, coefficient in switch.items():
            if name:
                factor = np.where(coefficient != 0, change.get(name, 0.0) / coefficient, factor)
        for name, rest in _sum(change, switch, -factor).items():
            _require(np.all(_cancels(rest, self.rounding, on.get(name, 0.0), off.get(name, 0.0))))
        return self._written(off) + nd.mul(factor, nd.relu(self._written(switch)))

    def _written(self, form: Form) -> Ref:
        terms = [self.ref(name) * k for name, k in form.items() if name and np.any(k)]
        return nd.add(reduce(nd.add, terms) if terms else 0.0, form.get("", 0.0))

    def _form(self, name: str, side: float, seen: dict[str, Form]) -> Form:
        if name not in seen:
            seen[name] = self._new_form(self.graph.node(name), side, seen)
        return seen[name]

    def _new_form(self, node: Node, side: float, seen: dict[str, Form]) -> Form:
        kind = node.operator.kind
        if not self.graph.depends_on_input(node.name):
            return {"": self.constant(node.name)}
        if kind == "jump":
            _require(self.compared in (None, node.operands[0]))
            _require(node.operands[0] not in self.jumping)
            self.compared = node.operands[0]
            return {"": np.float64(side)}
        if kind in _ARITHMETIC:
            forms = [self._form(name, side, seen) for name in node.operands]
            left, right = forms[0], forms[-1]
            if kind in ("add", "sub"):
                return _sum(left, right, 1.0 if kind == "add" else -1.0)
            if kind == "neg":
                return _sum({}, left, -1.0)
            if set(right) == {""}:
                return _sum({}, left, right[""] if kind == "mul" else 1 / right[""])
            if kind == "mul" and set(left) == {""}:
                return _sum({}, right, left[""])
        _require(node.name not in self.jumping)
        return {node.name: np.float64(1)}


def _sum(left: Form, right: Form, factor: Any) -> Form:
    names = {**left, **right}
    return {name: left.get(name, 0.0) + factor * right.get(name, 0.0) for name in names}
