"""Signs, rounding, comparisons and choices, against torch and exact fractions."""

import math
from fractions import Fraction

import cvxpy as cp
import numpy as np
import onnxruntime
import pytest
import torch

import ncet_dsl as nd
from ncet_dsl.bounding.relaxations import relax
from ncet_dsl.primitives import staircases
from ncet_dsl.primitives.steps import Staircase

LIMITS = np.array([-0.5, 0.0, 1.0])
CASES = {
    "sign": lambda m, x: m.sign(x),
    "floor": lambda m, x: m.floor(x),
    "ceil": lambda m, x: m.ceil(2 * x),
    "round": lambda m, x: m.round(x),
    "wrap": lambda m, x: x - 1.5 * m.floor(x / 1.5),
    "above": lambda m, x: (x > 0.5) * 1.0,
    "at most": lambda m, x: (x <= torch.tensor(LIMITS)) * 1.0,
    "two values": lambda m, x: (x >= x[..., [1, 2, 0]]) * 2.0 - (x < x[..., [2, 0, 1]]) * 1.0,
    "logic": lambda m, x: ((x > -1) & ~(x >= 1) | (x < -1.5)) * 1.0,
    "whole operands": lambda m, x: (
        m.sign(k := m.floor(x) / 2 - m.sign(x[..., [1, 2, 0]]))
        + 3 * m.floor(k)
        - 7 * m.ceil(k)
        + 2.0 * (k >= 0.5)
        + 5.0 * (k > -0.6)
        + 11.0 * (k < m.ceil(x))
    ),
    "choice": lambda m, x: m.where(x > 1, x - 2, -x),
    "constant sides": lambda m, x: m.where(x[..., :1] < 0, 3.0, -1.0) + m.where(x < 1, 0.5, x),
}
GRID = np.stack(np.meshgrid(*[np.arange(-2, 2.1, 0.25)] * 3), axis=-1).reshape(-1, 3)


def graph_of(function, size=3):
    b = nd.Builder()
    return b.build(y=function(b.input("x", (size,))))


def case(name):
    return graph_of(lambda x: CASES[name](nd, x)), CASES[name](torch, torch.tensor(GRID)).numpy()


@pytest.mark.parametrize("name", CASES)
def test_every_way_of_running_agrees_with_torch_on_the_jumps_too(name):
    graph, expected = case(name)
    session = onnxruntime.InferenceSession(nd.to_onnx(graph).SerializeToString())
    for found in (
        graph.run(GRID)["y"],
        graph.to_torch()(torch.tensor(GRID)),
        session.run(None, {"x": GRID.astype(np.float32)})[0],
    ):
        np.testing.assert_array_equal(found, expected)
    eager = nd.evaluate(lambda x: CASES[name](nd, x), GRID[100])
    np.testing.assert_array_equal(eager, expected[100])


@pytest.mark.parametrize("method", ["ibp", "alpha-crown"])
@pytest.mark.parametrize("name", CASES)
def test_bounds_hold_on_boxes_that_end_on_jumps(name, method):
    graph, values = case(name)
    for lower, upper in np.sort(np.random.default_rng(0).choice(GRID, (3, 2)), axis=1):
        inside = values[((lower <= GRID) & (upper >= GRID)).all(axis=1)]
        bounds = nd.propagate_bounds(graph, (lower, upper), method=method)["y"]
        assert ((bounds.lower <= inside) & (inside <= bounds.upper)).all()


def test_a_jump_belongs_to_one_side():
    graph = graph_of(lambda x: nd.concat([x > 0, x >= 0, nd.floor(x), nd.ceil(x)]), 1)
    found = [nd.propagate_bounds(graph, box)["y"] for box in ((-0.5, 0), (0, 0.5))]
    assert [(ends.upper - ends.lower).tolist() for ends in found] == [[0, 1, 1, 0], [1, 0, 0, 1]]


def test_rounding_before_a_jump_is_covered():
    # In float64 the product is 1, and over the reals it is just below.
    assert 3 * (1 / 3) == 1 > 3 * Fraction(1 / 3)
    graph = graph_of(lambda x: nd.floor(3 * x), 1)
    for method in ("ibp", "crown", "alpha-crown", "lp"):
        bounds = nd.propagate_bounds(graph, (1 / 3, 1 / 3), method=method)["y"]
        assert bounds.lower <= 0 and bounds.upper >= 1


def test_a_binarised_network_is_decided_though_its_sums_land_on_jumps():
    rng = np.random.default_rng(0)
    first, second, last = rng.normal(size=(2, 3)), rng.choice([-1, 1], (4, 2)), rng.normal(size=4)
    graph = graph_of(lambda x: last @ nd.sign(second @ nd.sign(first @ x + 0.1)))
    box = GRID[(GRID[:, 0] >= 0) & (GRID[:, 1] >= 0)]
    result = nd.maximize(graph, ([0, 0, -2], 2), time_limit=120)
    assert result.status == "optimal" and result.value >= graph.run(box)["y"].max() - 1e-9
    tied = graph_of(lambda x: nd.sign(nd.sign(x[0]) + nd.sign(x[1])), 2)
    assert list(nd.propagate_bounds(tied, ([1, -2], [2, -1]))["y"]) == [0, 0]


def test_crown_sees_that_a_wrapped_angle_stays_within_one_turn():
    graph = graph_of(lambda x: x - 2 * np.pi * nd.floor(x / (2 * np.pi)), 1)
    bounds = nd.propagate_bounds(graph, (-20, 40))["y"]
    np.testing.assert_allclose([bounds.lower[0], bounds.upper[0]], [0, 2 * np.pi], atol=1e-9)


CURVES = {
    "floor": (staircases.Floor(), math.floor),
    "ceil": (staircases.Ceil(), math.ceil),
    "round": (staircases.Round(), round),
    "sign": (staircases.Sign(), lambda x: (x > 0) - (x < 0)),
    "above": (staircases.Threshold(np.array([0.5]), 0.0), lambda x: int(x > 0.5)),
    "from": (staircases.Threshold(np.array([0.5]), 1.0), lambda x: int(x >= 0.5)),
}
ENDS = [-1e300, -(2.0**53), -3.5, -1, -1e-300, 0, 0.5 - 1e-16, 0.5, 1, 2.5, 7.2, 2.0**52 + 1, 1e17]
TINY = Fraction(1, 10**400)


@pytest.mark.parametrize("name", CURVES)
def test_lines_hold_exactly_on_both_sides_of_every_jump(name):
    curve, exact = CURVES[name]
    operand = tuple(np.array([(a, b) for a in ENDS for b in ENDS if a <= b]).T[:, :, None])
    value, slack = curve.interval(*operand), 1e-15 * np.maximum(-operand[0], operand[1])
    relaxation = relax(Staircase((0,), 1, curve), [operand], value, [slack], 1e-15)
    weights = np.tile([[1.0], [-0.7]], (len(slack), 1, 1))
    for alpha in (None, np.ones_like(weights)):
        with np.errstate(all="ignore"):
            (slopes,), offsets = relaxation.backward(weights, alpha)
        for box, ends in enumerate(np.hstack(operand)):
            low, high = map(Fraction, ends)
            near = [
                math.floor(end) + Fraction(k, 2) for end in (low, high, 0) for k in range(-2, 4)
            ]
            for x in {min(max(x + d, low), high) for x in near for d in (-TINY, 0, TINY)}:
                for (w,), (a,), b in zip(weights[box], slopes[box], offsets[box], strict=True):
                    assert Fraction(w) * exact(x) <= Fraction(a) * x + Fraction(b)


@pytest.mark.parametrize("name", CURVES)
def test_splitting_at_open_jumps_keeps_every_point_and_ends_in_constants(name):
    curve, exact = CURVES[name]
    pending, leaves = [(-2.0, 2.5, -np.inf, np.inf)], []
    while pending:
        low, high, least, most = domain = pending.pop()
        operand, value = np.reshape(domain, (2, 2, 1, 1))
        point, below, above = (part.item() for part in curve.open_jump(operand, value))
        if not np.isnan(point):
            pending += [(low, point, least, below), (point, high, above, most)]
            continue
        relaxation = relax(Staircase((0,), 1, curve), [operand], value, [np.zeros((1, 1))], 0.0)
        (slopes,), ((top, bottom),) = relaxation.backward(np.array([[[1.0], [-1.0]]]), None)
        assert not slopes.any() and top == -bottom
        leaves.append((low, high, top))
    assert len(leaves) == exact(2.5) - exact(-2.0) + 1
    for x in np.arange(-2, 2.6, 0.25).tolist():
        assert any(low <= x <= high and level == exact(x) for low, high, level in leaves)


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (nd.floor, 0.4, (0, 0)),
        (nd.floor, 2.0, (1, 2)),
        (nd.round, -3.5, (-4, -3)),
        (nd.ceil, -0.3, (0, 0)),
        (nd.sign, -0.3, (-1, -1)),
        (nd.sign, 0.0, (-1, 1)),
        (lambda x: x < 1, 1.2, (0, 0)),
        (lambda x: x < 1, 1.0, (0, 1)),
        (lambda x: (x > 1) + (x <= 1), 1.0, (1, 1)),
    ],
)
def test_form_relaxation_encodes_the_closure(function, at, expected):
    enc = nd.form_relaxation(graph_of(function, 1), (-5, 5))
    rows, y = [*enc.constraints, enc.inputs["x"] == at], cp.sum(enc.outputs[0])
    found = [cp.Problem(sense(y), rows).solve("HIGHS") for sense in (cp.Minimize, cp.Maximize)]
    assert not enc.exact and found == pytest.approx(expected, abs=1e-6)


def test_form_milp_refuses_a_jump_and_names_its_line():
    graph = graph_of(lambda x: nd.round(x).named("level") + x)
    with pytest.raises(nd.ExactnessContractError, match=r"'level' \(round\) at .*test_steps.py"):
        nd.form_milp(graph, (0, 1))


@pytest.mark.parametrize("function", [lambda x: nd.where(x, 1, 0), lambda x: (x > 0) & x])
def test_a_condition_must_come_from_comparisons(function):
    with pytest.raises(nd.ExactnessContractError, match="must come from comparisons"):
        graph_of(function)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nd.where(x == nd.relu(x), x, 0),
        lambda x: nd.where(x != nd.relu(x), x, 0),
        lambda x: nd.where(x == torch.zeros(x.shape), x, 0),
        lambda x: nd.where(x == np.float32(0), x, 0),
        lambda x: (x > 0) & (x == -x),
        lambda x: x * (x == -x),
        lambda x: (1 - (x == -x)) * x,
        lambda x: x[x == -x],
    ],
)
def test_equality_of_refs_never_passes_for_a_constant(function):
    with pytest.raises(nd.NCETError, match="do not compare their elements"):
        graph_of(function)


def test_containers_find_a_ref_by_identity():
    x = nd.Builder().input("x", (2,))
    y, z = x + 1, x + 1
    assert [x, y, z].index(z) == 2
    assert z not in [x, y]
    assert {y: 1, z: 2}[z] == 2
    assert [bool(answer) for answer in (y == y, y == z, y != y, y != z)] == [1, 0, 0, 1]
