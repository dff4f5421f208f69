"""A pass over a receptive field gives what the pass over the whole image gives."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding import tuning
from ncet_dsl.bounding.program import receptive_fields
from ncet_dsl.bounding.program.propagation import enclose, upper_bounds
from ncet_dsl.bounding.regions import Region
from ncet_dsl.ir.lowering import lower
from tests.support.bounded_networks import escapes
from tests.support.random_graphs import sample


def image_network(seed):
    rng, builder = np.random.default_rng(seed), nd.Builder()
    rank = (2, 2, 1, 3)[seed % 4]

    def pick(*options):
        return options[rng.integers(len(options))]

    def conv(x, **options):
        shape = (2, x.shape[0] // options.get("groups", 1), *[options.pop("kernel", 3)] * rank)
        weight = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        return nd.conv(x, builder.const(weight), builder.const(rng.normal(0, 0.1, 2)), **options)

    layers = [
        lambda x: conv(x, stride=2, padding=1),
        lambda x: conv(x, kernel=1, padding=2),
        lambda x: conv(x, kernel=2, dilation=2, padding=1, groups=2),
        lambda x: conv(nd.relu(conv(x, padding=1)), padding=1) + x,
        lambda x: conv(nd.concat([x, nd.abs(conv(x, padding=1))], 0), padding=1),
        lambda x: nd.max_pool(conv(x, padding=1), (2,) * rank, stride=1),
        lambda x: nd.avg_pool(conv(x, padding=1), (2,) * rank, padding=1),
        lambda x: conv(x * rng.normal(size=x.shape) + rng.normal(0, 0.1, x.shape), padding=1),
        lambda x: conv(x - nd.mean(x, 0, keepdim=True), padding=1),
        lambda x: conv(x * nd.sigmoid(x), padding=1),
    ]
    x = builder.input("x", (2, *{1: (30,), 2: (7, 6), 3: (4, 3, 3)}[rank]))
    centre = rng.normal(0, 0.3, x.shape)
    for layer in (layers[seed % len(layers)], pick(*layers), pick(*layers)):
        activation = pick(nd.relu, nd.tanh, lambda z: nd.prelu(z, builder.const([0.2, -0.5])))
        x = activation(layer(x))
    return builder.build(y=conv(x, padding=1)), {"x": nd.Bounds(centre - 0.1, centre + 0.1)}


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
