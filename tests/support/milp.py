"""Small ReLU networks, their optima by enumeration, and plain solves of their encodings."""

from itertools import pairwise, product

import cvxpy as cp
import numpy as np

import ncet_dsl as nd
from tests.support.linear_programs import lp_maximum


def random_layers(seed, sizes=(3, 4, 3, 2)):
    rng = np.random.default_rng(seed)
    return [(rng.normal(size=(m, n)), rng.normal(0, 0.5, m)) for n, m in pairwise(sizes)]


def network(layers):
    """Input "x", activations "h0", "h1", ... and output "y"."""
    builder = nd.Builder()
    value = builder.input("x", (layers[0][0].shape[1],))
    for number, (weight, bias) in enumerate(layers[:-1]):
        value = nd.relu(nd.linear(value, weight, bias)).named(f"h{number}")
    return builder.build(y=nd.linear(value, *layers[-1]))


def graph_of(function, *shapes):
    builder = nd.Builder()
    inputs = [builder.input(name, shape) for name, shape in zip("xuv", shapes, strict=False)]
    return builder.build(y=function(*inputs))


def enumerated_maximum(layers, lower, upper, c, rows=None):
    """The maximum of `c . output`, with one LP for each activation pattern; `rows` is (A, b)."""
    size, best = layers[0][0].shape[1], -np.inf
    box = np.column_stack([np.broadcast_to(lower, size), np.broadcast_to(upper, size)])
    for pattern in product(*(product((0, 1), repeat=len(bias)) for _, bias in layers[:-1])):
        slope, offset, sides = np.eye(size), np.zeros(size), [rows] if rows else []
        for (weight, bias), on in zip(layers, map(np.array, pattern), strict=False):
            slope, offset = weight @ slope, weight @ offset + bias
            sides.append(((1 - 2 * on)[:, None] * slope, (2 * on - 1) * offset))
            slope, offset = on[:, None] * slope, on * offset
        weight, bias = layers[-1]
        left, right = (np.concatenate(side) for side in zip(*sides, strict=True))
        rise = lp_maximum(c @ weight @ slope, left, right, box)
        best = max(best, c @ (weight @ offset + bias) + rise)
    return best


def flat_outputs(encoding):
    return cp.hstack([output.flatten(order="C") for output in encoding.outputs])


def optimum(sense, objective, constraints):
    """A plain solve, to a tight gap. An infeasible problem gives an infinite value."""
    problem = cp.Problem(sense(objective), constraints)
    return problem.solve(solver=cp.HIGHS, mip_rel_gap=1e-8, canon_backend="SCIPY")


def output_range(encoding, extra=()):
    objective, constraints = cp.sum(flat_outputs(encoding)), [*encoding.constraints, *extra]
    return [optimum(sense, objective, constraints) for sense in (cp.Minimize, cp.Maximize)]
