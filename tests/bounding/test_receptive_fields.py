"""A pass over a receptive field gives what the pass over the whole image gives."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program import receptive_fields
from ncet_dsl.bounding.program.propagation import enclose, upper_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.lowering import lower
from tests.support.bounded_networks import escapes, image_network
from tests.support.random_graphs import sample


@pytest.fixture
def always(monkeypatch):
    """Call this to take excerpts however little they save. It gives those taken so far."""

    def switch():
        taken, start = [], receptive_fields.ReceptiveFieldBounds.__init__
        monkeypatch.setattr(tuning, "RECEPTIVE_FIELD_WORK", 0)
        monkeypatch.setattr(tuning, "RECEPTIVE_FIELD_SHARE", np.inf)
        monkeypatch.setattr(tuning, "RECEPTIVE_FIELD_ROWS", (12,))
        monkeypatch.setattr(
            receptive_fields.ReceptiveFieldBounds, "__init__", lambda *a: taken.append(start(*a))
        )
        return taken

    return switch


@pytest.mark.parametrize("seed", range(20))
def test_excerpts_change_no_bound(always, seed):
    graph, box = image_network(seed)
    whole = dict(nd.propagate_bounds(graph, box))
    taken = always()
    local = dict(nd.propagate_bounds(graph, box))
    assert taken
    for name, bounds in whole.items():
        # Rounding can tip the bisection for a tangent of tanh.
        np.testing.assert_allclose(list(local[name]), list(bounds), atol=1e-5, err_msg=name)


def test_tuned_excerpts_of_many_boxes_are_sound(always):
    graph, box = image_network(6)
    boxes = nd.Bounds(*(np.stack([end, end + 0.3]) for end in box["x"]))
    taken, row = always(), np.ones(np.prod(graph.output_shapes["y"]))
    crown, tuned = (nd.output_bounds(graph, boxes, row, m) for m in ("crown", "alpha-crown"))
    points = sample({"x": boxes}, np.random.default_rng(0), 200)["x"]
    sums = graph.run(points.reshape(400, *boxes.shape[1:]))["y"].reshape(200, 2, -1).sum(axis=2)
    assert taken
    assert escapes({"y": tuned}, {"y": sums}) == []
    assert (tuned.width < crown.width).all()


@pytest.mark.parametrize("seed", range(4))
def test_bounding_only_what_an_output_reads_leaves_its_bound_as_it_is(seed):
    graph, box = image_network(seed)
    program, region = lower(graph), Region(*(end.reshape(1, -1) for end in box["x"]))
    row = np.eye(program.output_size)[:1]
    whole, part = (enclose(program, region, outputs=read) for read in (None, np.arange(1)))
    np.testing.assert_allclose(upper_bounds(part, row).upper, upper_bounds(whole, row).upper)
