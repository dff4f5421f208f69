"""Bounds enclose the real-number function: checked in rational arithmetic, with no tolerance."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.numerics import rounding
from tests.support.bounded_networks import METHODS, dense, random_layers

exact = np.vectorize(Fraction, otypes=[object])

ACTIVATIONS = {
    "relu": (nd.relu, lambda z: np.maximum(z, 0)),
    "leaky": (lambda z: nd.leaky_relu(z, 0.1), lambda z: np.maximum(z, z * Fraction(0.1))),
    "clamp": (lambda z: nd.clamp(z, -0.3, 1e7), lambda z: np.clip(z, *exact([-0.3, 1e7]))),
    "max": (lambda z: nd.maximum(z, nd.flip(z, (0,))), lambda z: np.maximum(z, z[::-1])),
    "mean": (
        lambda z: nd.relu(z - nd.mean(z)) / 3,
        lambda z: np.maximum(z - z.sum() / 6, 0) / Fraction(3),
    ),
}


def cancelling(rng):
    """Pairs of nearly equal huge units, whose difference is what the next layer uses."""
    (w0, b0), (w1, b1), last = random_layers(int(rng.integers(1 << 30)), 2, 3, 6, 2)
    huge = 10.0 ** rng.integers(6, 15)
    first = np.vstack([huge * w0, huge * w0 + w0[::-1]]), np.tile(huge * b0, 2)
    return [first, (np.hstack([w1, -w1]), b1), last]


def scaled(*exponents):
    def layers(rng):
        plain = random_layers(int(rng.integers(1 << 30)), 2, 6, 6, 2)
        biased = (1.0, 0.0, 0.0)
        return [
            (weight * 10.0**power, bias * 10.0**power * on)
            for (weight, bias), power, on in zip(plain, exponents, biased, strict=True)
        ]

    return layers


def mixed(rng):
    plain = random_layers(int(rng.integers(1 << 30)), 2, 6, 6, 2)
    return [tuple(p * 10.0 ** rng.integers(-12, 12, p.shape) for p in layer) for layer in plain]


FAMILIES = {
    "cancelling": cancelling,
    "mixed": mixed,
    "overflow": scaled(200, 200, -300),
    "underflow": scaled(-200, -200, 300),
    "coefficients underflow": scaled(300, -200, -200),
}


def holds(lower, value, upper):
    # Python compares a Fraction with a float exactly, infinities included.
    return all(float(a) <= v <= float(b) for a, v, b in zip(lower, value, upper, strict=True))


def misses(family, activation, methods, seeds):
    """The cases in which the exact output at a corner of the box leaves the bounds."""
    ours, rational = ACTIVATIONS[activation]
    for seed, radius in product(seeds, (0.0, 1e-13, 0.1)):
        rng = np.random.default_rng(seed)
        layers, centre, rows = FAMILIES[family](rng), rng.normal(size=2), rng.normal(size=(2, 2))
        graph, box, outputs = dense(layers, ours), nd.Bounds(centre - radius, centre + radius), []
        for corner in product(*zip(*box, strict=True)):
            value = exact(np.array(corner))
            for number, (weight, bias) in enumerate(layers):
                value = exact(weight) @ (rational(value) if number else value) + exact(bias)
            outputs.append(value)
        for method in methods:
            y = nd.propagate_bounds(graph, box, method)["y"]
            combined = nd.output_bounds(graph, box, rows, method)
            if not all(
                holds(y.lower, value, y.upper)
                and holds(combined.lower, exact(rows) @ value, combined.upper)
                for value in outputs
            ):
                yield seed, radius, method


@pytest.mark.filterwarnings("error", "ignore::ncet_dsl.FloatingPointWarning")
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("family", FAMILIES)
def test_ill_conditioned_networks(family, activation):
    # Each method's bounds are within the cheaper ones', so the dearest that is run tests them all.
    assert list(misses(family, activation, ["crown"], range(4))) == []
    assert list(misses(family, activation, ["lp"], [4])) == []


@pytest.mark.parametrize("method", ["ibp", "crown"])
def test_the_check_fails_without_the_allowance_for_rounding(monkeypatch, method):
    monkeypatch.setattr(rounding, "UNIT_ROUNDOFF", 0.0)
    monkeypatch.setattr(rounding, "COEFFICIENT_ERROR", 0.0)
    assert any(misses("cancelling", "relu", [method], range(4)))


def test_linear_bounds_hold_exactly():
    rng = np.random.default_rng(0)
    for _ in range(10):
        layers, x = cancelling(rng), rng.normal(size=2)
        linear, value = nd.linear_bounds(dense(layers), (x, x + 1e-9)), exact(x)
        for number, (weight, bias) in enumerate(layers):
            value = exact(weight) @ (np.maximum(value, 0) if number else value) + exact(bias)
        assert (exact(linear.lower_slopes) @ exact(x) + exact(linear.lower_offset) <= value).all()
        assert (exact(linear.upper_slopes) @ exact(x) + exact(linear.upper_offset) >= value).all()


@pytest.mark.parametrize("method", METHODS)
def test_bounds_are_of_the_real_function_which_float32_leaves(method):
    builder = nd.Builder()
    graph = builder.build(y=nd.relu(builder.input("x", (1,)) + 1e8) - 1e8)
    y = nd.propagate_bounds(graph, (1.0, 2.0), method)["y"]
    assert 0.9999 < y.lower[0] <= 1
    assert 2 <= y.upper[0] < 2.0001
    assert not y.contains(np.float32(1.5) + np.float32(1e8) - np.float32(1e8))


def test_an_overflow_gives_infinite_bounds_and_flat_linear_ones():
    graph = dense([([[1e200]], [0.0]), ([[1e200]], [0.0]), ([[1.0]], [0.0])])
    assert nd.propagate_bounds(graph, (-1.0, 1.0))["y"].upper == np.inf
    linear = nd.linear_bounds(graph, (-1.0, 1.0))
    assert (linear.upper_slopes, linear.upper_offset) == (0.0, np.inf)


def of_one_number(function):
    builder = nd.Builder()
    return builder.build(y=function(builder.input("x", (1,))))


@pytest.mark.parametrize("x", [3e-320, -7e-315, 5e-324])
def test_a_subnormal_input_times_a_huge_scale(x):
    y = nd.propagate_bounds(of_one_number(lambda x: x * 1.1e300), (x, x), "ibp")["y"]
    assert holds(y.lower, [Fraction(x) * Fraction(1.1e300)], y.upper)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nd.piecewise_linear(x, [-1e308, 1e308], [0, 1]),
        lambda x: nd.piecewise_linear(x, [0, 1e300], [0, 1e-30]),
        lambda x: nd.batch_norm(x, [0.0], [1e200], [1e-250], [0.0]),
    ],
)
def test_a_derived_coefficient_that_underflows_is_refused(function):
    with pytest.raises(nd.ExactnessContractError, match="too small for float64"):
        nd.propagate_bounds(of_one_number(function), (1e299, 2e299))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x: nd.clamp(x, -3.4e38, 3.4e38), (1, 7)),
        (lambda x: nd.clamp(x, -1e30, 6), (1, 6)),
        (lambda x: nd.maximum(x, -1e20), (1, 7)),
        (lambda x: nd.piecewise_linear(x, [-1e30, 8, 9], [-2e30, 0, 5]), (-14, -2)),
    ],
)
def test_a_far_knot_costs_no_accuracy(function, wanted, method):
    y = nd.propagate_bounds(of_one_number(function), (1.0, 7.0), method)["y"]
    np.testing.assert_allclose([y.lower[0], y.upper[0]], wanted, atol=1e-9)


@pytest.mark.parametrize(
    ("function", "box"), [(nd.sqrt, (-1e-3, 1e10)), (lambda x: nd.sqrt(nd.exp(x) - 5), (0, 1e3))]
)
def test_a_wide_interval_hides_no_negative_operand_of_sqrt(function, box):
    with pytest.raises(nd.InvalidBoundsError, match="needs x >= 0"):
        nd.propagate_bounds(of_one_number(function), box)
