"""The proof for a piecewise-linear function of one value."""

from functools import reduce
from typing import Any, TypeAlias

import numpy as np

import ncet_dsl as nd
from ncet_dsl import Node, Ref
from ncet_dsl.arrays import Array
from ncet_import.switches.proof import ARITHMETIC, ROUNDING, Proof, UnprovenError, cancels, require

Line: TypeAlias = tuple[Any, Any]
"""A slope and an intercept."""


class OneVariable(Proof):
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
            # Rounding a slope or a knot opens no gap between parallel lines.
            is_bent = ~cancels(slopes[side] - slope, ROUNDING, slope)
            terms = is_bent * slopes[side] * knots, intercepts[side]
            gap = terms[0] + terms[1] - (is_bent * slope * knots + intercept)
            require(cancels(gap, self.rounding, *terms).all())
        return _curve(self.ref(self.base), knots, values, slopes)

    def _formula(self) -> tuple[str, list[Node]]:
        """The latest value that the root is an elementwise function of, and that function."""
        frontier = {self.root.name}
        nodes: list[Node] = []
        for node in reversed(self.graph.nodes):
            if frontier == {node.name} and node.name not in self.jumping:
                return node.name, nodes[::-1]
            if node.name in frontier:
                require(node.operands)
                nodes.append(node)
                frontier.remove(node.name)
                frontier.update(filter(self.graph.depends_on_input, node.operands))
        raise UnprovenError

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


def _switches(node: Node, operands: list[Line]) -> list[Line]:
    """The lines at whose roots the node changes its own line."""
    (a, b), *others = operands
    if node.operator.kind in ("sign", "prelu"):
        return [(a, b)]
    if node.operator.kind in ("compare", "maximum", "minimum"):
        return [(a - c, b - d) for c, d in others]
    if node.operator.kind == "choose":
        require(not np.any(a))  # its condition switches only where an earlier comparison does
        return []
    if hasattr(node.operator, "curve") and hasattr(curve := node.operator.curve(), "knots"):
        return [(a, b - knot) for knot in curve.knots[:, 0]]
    require(node.operator.kind in ARITHMETIC)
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
            require(not np.any((a != 0) & (c != 0)))
            return a * d + b * c, b * d
        case "div":
            require(not np.any(c) and np.all(d))
            return a / d, b / d
        case "sign":
            return np.float64(0), _sign((a, b), (0.0, 0.0), probes)
        case "compare":
            sign = _sign((a, b), (c, d), probes)
            return np.float64(0), node.operator.evaluate(sign, np.zeros(sign.shape))
        case "choose":
            return np.where(b > 0.5, operands[1][0], c), np.where(b > 0.5, operands[1][1], d)
        case "prelu":
            return np.where(value > 0, a, a * d), np.where(value > 0, b, b * d)
        case "maximum" | "minimum":
            first = (value > c * probes + d) == (node.operator.kind == "maximum")
            return np.where(first, a, c), np.where(first, b, d)
    curve = node.operator.curve()  # type: ignore[attr-defined]
    piece = np.searchsorted(curve.knots[:, 0], value)
    slope, anchor = curve.slopes[piece, 0], np.maximum(piece - 1, 0)
    return slope * a, curve.values[anchor, 0] + slope * (b - curve.knots[anchor, 0])


def _sign(left: Line, right: Line, probes: Array) -> Array:
    """The sign of the difference of two lines. A difference that is only rounding counts as 0."""
    terms = (left[0] - right[0]) * probes, left[1] - right[1]
    difference = terms[0] + terms[1]
    return np.where(cancels(difference, ROUNDING, *terms), 0.0, np.sign(difference))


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
