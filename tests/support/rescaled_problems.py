"""Random problems with a network in them, each stated in any units, and their enumerated optima."""

from itertools import product

import cvxpy as cp
import numpy as np

import ncet_dsl as nd
from tests.support.milp import random_layers

KINDS = ("linear", "l1", "quadratic", "ball", "squares", "switch", "stock")


class RandomProblem:
    """Minimise a cost of three inputs and two outputs. In its own units, every number is near 1."""

    def __init__(self, seed, kind):
        self.kind, self.layers = kind, random_layers(seed, (3, 3, 2, 2))
        random = np.random.default_rng(seed)
        self.inside = random.uniform(-0.6, 0.6, 3)
        self.costs, self.rows = random.normal(size=5), random.normal(size=(2, 5))
        self.target = random.uniform(-1, 1, 3)
        self.limits = self.rows @ np.append(self.inside, self._run(self.inside)) + 0.1

    def _run(self, x):
        for weight, bias in self.layers[:-1]:
            x = np.maximum(weight @ x + bias, 0)
        return self.layers[-1][0] @ x + self.layers[-1][1]

    def _state(self, x, y, variable, switch, factor):
        """The cost and the constraints. `factor()` gives each constraint's unit."""
        both = cp.hstack([x, y])
        cost, less = self.costs @ both, [*zip(self.rows @ both, self.limits, strict=True)]
        unit = factor()
        constraints = [unit * cp.sum(x) == unit * self.inside.sum()]
        if self.kind == "l1":
            unit = factor()
            cost += cp.norm1(unit * (x - self.target)) / unit
        elif self.kind == "quadratic":
            unit = factor()
            cost += cp.sum_squares(unit * (both - np.append(self.target, [0, 0]))) / unit**2
        elif self.kind == "ball":
            unit = factor()
            constraints.append(cp.norm(unit * (x - self.inside)) <= 0.3 * unit)
        elif self.kind == "squares":
            unit = factor()
            constraints.append(cp.sum_squares(unit * (x - self.inside)) <= (0.3 * unit) ** 2)
        elif self.kind == "switch":
            cost += 0.2 * switch
            less += [(x[0] - self.inside[0], 50 * switch), (self.inside[0] - x[0], 50 * switch)]
        elif self.kind == "stock":
            bought, stock = variable(), variable()
            cost += 2 * bought + 0.5 * stock
            less += [(-bought, 0), (-stock, 0), (bought, 1e6)]
            unit = factor()
            constraints.append(unit * stock == unit * (bought + y[0] - x[1]))
        units = [factor() for _ in less]
        return cost, constraints + [u * a <= u * b for u, (a, b) in zip(units, less, strict=True)]

    def optimum(self):
        """One convex problem for each activation pattern, with nothing of ncet-dsl in it."""
        x, switch = cp.Variable(3, bounds=[-1, 1]), cp.Parameter()
        value, sides = x, []
        patterns = [cp.Parameter(len(bias)) for _, bias in self.layers[:-1]]
        for (weight, bias), on in zip(self.layers, patterns, strict=False):
            before, value = weight @ value + bias, cp.Variable(len(bias))
            sides += [cp.multiply(2 * on - 1, before) >= 0, value == cp.multiply(on, before)]
        y = self.layers[-1][0] @ value + self.layers[-1][1]
        cost, constraints = self._state(x, y, cp.Variable, switch, lambda: 1.0)
        problem, values = cp.Problem(cp.Minimize(cost), constraints + sides), []
        for switch.value, *bits in product(range(1 + (self.kind == "switch")), *[(0, 1)] * 5):
            patterns[0].value, patterns[1].value = bits[:3], bits[3:]
            values.append(problem.solve(solver=cp.HIGHS if problem.is_lp() else cp.CLARABEL))
        return min(values)

    def restated(self, seed):
        """The problem in random units and origins, its encoding, and the map back of its cost."""
        random = np.random.default_rng(seed)

        def units(*shape):
            unit = 10 ** random.uniform(-9, 9, shape)
            return unit, unit * random.choice([0, 0, 3, -1e3, 1e5], shape)

        def variable(*shape):
            unit, origin = units(*shape)
            return cp.multiply(1 / unit, cp.Variable(shape) - origin)

        # The network has units of its own, which may or may not be those of the variables.
        (unit, origin), (gain, level) = units(3), units(2)
        builder, stated = nd.Builder(), cp.Variable(3)
        value = (builder.input("x", (3,)) - origin) / unit
        for weight, bias in self.layers[:-1]:
            value = nd.relu(nd.linear(value, weight, bias))
        graph = builder.build(y=nd.linear(value, *self.layers[-1]) * gain + level)
        x, fed = cp.multiply(1 / unit, stated - origin), stated
        if random.random() < 0.5:
            x = variable(3)
            fed = cp.multiply(unit, x) + origin
        encoding = nd.form_milp(graph, (origin - unit, origin + unit), inputs=fed)
        y = cp.multiply(1 / gain, encoding.outputs[0] - level)
        switch = cp.Variable(boolean=True)
        cost, constraints = self._state(x, y, variable, switch, lambda: units()[0])
        worth, base = units()
        problem = cp.Problem(cp.Minimize(worth * cost + base), constraints + encoding.constraints)
        return problem, encoding, lambda value: (value - base) / worth
