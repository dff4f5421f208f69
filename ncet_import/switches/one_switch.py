"""The proof for a choice between two linear branches."""

from functools import reduce
from typing import Any, TypeAlias

import numpy as np

import ncet_dsl as nd
from ncet_dsl import Node, Ref
from ncet_import.switches.proof import ARITHMETIC, Proof, cancels, require

Form: TypeAlias = dict[str, Any]
"""The coefficient of each named value. The name "" stands for the number 1."""


class OneSwitch(Proof):
    """Compares the linear formulas that hold on the two sides of the only jump."""

    compared: tuple[str, ...] = ()
    """The value that is larger where the switch is on, and the other one."""

    def result(self) -> Ref:
        off, on = self._form(self.root.name, 0.0, {}), self._form(self.root.name, 1.0, {})
        require(self.compared)
        larger, smaller = (self._form(name, 0.0, {}) for name in self.compared)
        switch, change = _sum(larger, smaller, -1.0), _sum(on, off, -1.0)
        factor: Any = np.float64(0)
        for name, coefficient in switch.items():
            if name:
                factor = np.where(coefficient != 0, change.get(name, 0.0) / coefficient, factor)
        for name, rest in _sum(change, switch, -factor).items():
            require(np.all(cancels(rest, self.rounding, on.get(name, 0.0), off.get(name, 0.0))))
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
        if kind == "compare":
            relation = node.operator.attributes["relation"]
            order = node.operands if relation in ("gt", "le") else node.operands[::-1]
            require(self.compared in ((), order) and self.jumping.isdisjoint(order))
            self.compared = order
            return {"": np.float64(side if relation in ("gt", "lt") else 1 - side)}
        if kind == "choose":
            condition, chosen, other = (self._form(name, side, seen) for name in node.operands)
            require(set(condition) == {""})
            is_met = 1.0 * (condition[""] > 0.5)
            return _sum(_sum({}, chosen, is_met), other, 1 - is_met)
        if kind in ARITHMETIC:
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
        require(node.name not in self.jumping)
        return {node.name: np.float64(1)}


def _sum(left: Form, right: Form, factor: Any) -> Form:
    names = {**left, **right}
    return {name: left.get(name, 0.0) + factor * right.get(name, 0.0) for name in names}
