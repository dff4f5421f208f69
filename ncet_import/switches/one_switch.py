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

    def result(self) -> Ref:
        self.compared: str | None = None
        off, on = self._form(self.root.name, 0.0, {}), self._form(self.root.name, 1.0, {})
        require(self.compared)
        switch, change = self._form(str(self.compared), 0.0, {}), _sum(on, off, -1.0)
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
        if kind == "jump":
            require(self.compared in (None, node.operands[0]))
            require(node.operands[0] not in self.jumping)
            self.compared = node.operands[0]
            return {"": np.float64(side)}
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
