"""A layer that is too dear for CROWN gets shorter passes, and does not fall back to intervals."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program.propagation import enclose, upper_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.lowering import lower
from ncet_dsl.numerics.deadline import Deadline


def deep_network(depth):
    random, b = np.random.default_rng(0), nd.Builder()
    x = b.input("x", (64,))
    for _ in range(depth):
        x = nd.relu(nd.linear(x, random.normal(size=(64, 64)) / np.sqrt(32)))
    return b.build(y=nd.linear(x, random.normal(size=(1, 64)))), random.uniform(size=64)


def width(graph, centre, radius, method="crown"):
    bounds = nd.output_bounds(graph, (centre - radius, centre + radius), [[1.0]], method)
    corners = centre + radius * np.random.default_rng(1).choice([-1, 1], (50, 64))
    values = graph.run(corners)["y"]
    assert bounds.lower <= values.min() and values.max() <= bounds.upper
    return bounds.width.item()


@pytest.fixture
def small_budget(monkeypatch):
    """Enough for a pass through about four layers from every unit of one."""
    return lambda: monkeypatch.setattr(tuning, "MOST_SLOT_WORK", 4e6)


def test_bounds_loosen_gradually_as_the_budget_shrinks(small_budget, monkeypatch):
    graph, centre = deep_network(12)
    full = width(graph, centre, 0.01)
    small_budget()
    short = width(graph, centre, 0.01)
    monkeypatch.setattr(tuning, "SHORTER_REACHES", ())
    assert full < short < width(graph, centre, 0.01) / 10


def test_the_rounding_of_a_point_does_not_grow_through_a_deep_network(small_budget, monkeypatch):
    graph, centre = deep_network(24)
    small_budget()
    monkeypatch.setattr(tuning, "SHORTER_REACHES", ())
    damped = width(graph, centre, 0.0)
    monkeypatch.setattr(tuning, "CALM_SHARE", 0.0)
    assert damped < width(graph, centre, 0.0) / 100


def test_looking_ahead_with_intervals_refuses_nothing_that_crown_can_bound(monkeypatch):
    b = nd.Builder()
    x = b.input("x", (2,))
    one = nd.relu(x) - nd.relu(2 * x) / 2 + 1  # intervals give [-1, 3]
    graph = b.build(y=nd.relu(nd.log(one) + x))
    monkeypatch.setattr(tuning, "MOST_SLOT_WORK", 2000)
    assert nd.output_bounds(graph, (1, 3)).upper == pytest.approx(3)


def test_dear_rows_that_miss_the_deadline_get_intervals(monkeypatch):
    graph, centre = deep_network(6)
    enclosure = enclose(lower(graph), Region(centre[None] - 0.01, centre[None] + 0.01))
    rows, passed = np.ones((1, 1)), Deadline.after(0)
    crown = upper_bounds(enclosure, rows).upper
    assert upper_bounds(enclosure, rows, deadline=passed).upper == crown
    monkeypatch.setattr(tuning, "DEAR_ROWS_WORK", 0)
    late = upper_bounds(enclosure, rows, deadline=passed).upper
    assert crown < late == pytest.approx(enclosure.interval(enclosure.plan.output)[1])


@pytest.mark.parametrize(
    ("margin", "status"), [(5.0, "holds"), (0.02, "holds"), (-0.02, "violated")]
)
def test_a_short_first_pass_over_dear_rows_changes_no_verdict(monkeypatch, margin, status):
    graph, centre = deep_network(6)
    box = centre - 0.001, centre + 0.001
    peak = nd.maximize(graph, box, [1.0]).value
    monkeypatch.setattr(tuning, "DEAR_ROWS_WORK", 0)
    prop = nd.Property(box, nd.symbols(graph)["y"][0] <= peak + margin)
    assert nd.verify(graph, prop).status == status
