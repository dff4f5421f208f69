"""What is certified, and that the checker's picture of each operator is the right one."""

from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

import ncet_dsl as nd
from ncet_dsl.certificates.checker.arithmetic import sum_up
from ncet_dsl.certificates.checker.claims import translate
from ncet_dsl.certificates.checker.forms import Forms
from ncet_dsl.certificates.checker.network import Network
from tests.support.milp import enumerated_maximum, graph_of, network, output_range, random_layers
from tests.support.operator_table import SHAPE, SPECIMENS, specimen
from tests.support.polygons import exact
from tests.support.random_graphs import random_graph, sample

BOX = (-1.0, 1.0)


@pytest.mark.parametrize("seed", range(6))
def test_a_product_encloses_the_exact_one(seed):
    rng = np.random.default_rng(seed)
    weights, table = (
        rng.normal(size=shape) * 10.0 ** rng.integers(-9, 9, shape) * (rng.random(shape) < share)
        for shape, share in (((5, 40), 0.7), ((40, 30), (0.03, 1.0)[seed % 2]))
    )
    found = Forms.exact(table).mapped(csr_array(weights) if seed % 3 else weights)
    missed = abs(exact(weights) @ exact(table) - exact(found.coefficients.toarray())).sum(axis=1)
    assert (missed <= exact(found.error)).all()
    assert (found.error <= 1e-13 * (abs(weights) @ abs(table)).sum(axis=1) + 1e-100).all()


def test_a_sum_is_never_below_the_exact_one():
    terms = np.array([[1e100, 1.0, -1e100], [0.1, 0.2, -0.3], [5e-324, 0.0, 0.0], [1, 1e-30, 0]])
    assert all(Fraction(s) >= sum(exact(row)) for s, row in zip(sum_up(terms), terms, strict=True))


def _assert_forms_follow(graph, box, point, expected):
    """The units, run as the checker sees them, stay in their bounds and give the outputs."""
    lower, upper = (np.concatenate([b[side].ravel() for b in box]) for side in (0, 1))
    model = Network(lower, upper)
    outputs = Forms.stack(translate(graph, model, graph.output_names))
    v = np.append(1.0, (point - model.centre) / model.radius)
    for layer in model.layers:
        z = layer.arguments.widened(len(v)) @ v
        assert (model.lower[layer.variables] - 1e-12 <= z).all()
        assert (z <= model.upper[layer.variables] + 1e-12).all()
        v = np.append(v, np.maximum(z, 0))
    assert outputs.widened(len(v)) @ v == pytest.approx(expected, abs=1e-9)
    assert outputs.error.max() < 1e-8


@pytest.mark.parametrize("seed", range(40))
def test_the_checker_reads_random_graphs_as_torch_does(seed):
    graph, box, in_torch = random_graph(seed)
    inputs = [batch[0] for batch in sample(box, np.random.default_rng(seed), 1).values()]
    expected = torch.cat([value.ravel() for value in in_torch(*inputs).values()]).numpy()
    point = np.concatenate([value.ravel() for value in inputs])
    _assert_forms_follow(graph, [tuple(b) for b in box.values()], point, expected)


@pytest.mark.parametrize("label", SPECIMENS)
def test_each_operator_is_read_rightly_or_refused_by_name(label):
    graph, x = specimen(label), np.random.default_rng(0).uniform(-4, 4, SHAPE)
    try:
        with np.errstate(all="ignore"):
            _assert_forms_follow(graph, [(x - 3, x + 2)], x.ravel(), graph.run(x)["y"].ravel())
    except nd.UnsupportedOperatorError as error:
        named = [n for n in graph.nodes if f"{n.name!r} ({n.operator.kind})" in str(error)]
        steps = ("sign", "floor", "ceil", "round", "compare", "kink_slope", "choose")
        assert nd.check_support(graph, "milp") or named[0].operator.kind in steps


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("inputs", [2, 45])
def test_a_certified_optimum_is_that_of_enumeration(seed, inputs, tmp_path):
    layers, c = random_layers(seed, (inputs, 3, 3, 2)), np.array([1.0, -0.5])
    graph, sign = network(layers), (-1) ** seed
    truth = sign * enumerated_maximum(layers, -1, 1, sign * c)
    result = (nd.maximize if sign > 0 else nd.minimize)(graph, BOX, c, certify=True)
    assert result.status == "optimal" and result.bound == pytest.approx(truth, rel=3e-4, abs=3e-6)
    result.certificate.save(tmp_path / "bound.cert")
    objective = sign * (c @ nd.symbols(graph)["y"])
    claim = nd.Property(BOX, objective <= sign * result.bound)
    assert nd.check_certificate(tmp_path / "bound.cert", graph, claim) == "holds"
    with pytest.raises(nd.CertificateError):
        nd.check_certificate(
            result.certificate, graph, nd.Property(BOX, objective <= sign * truth - 1e-6)
        )


def test_constraints_alternatives_and_several_boxes():
    graph = network(random_layers(1, (2, 6, 6, 2)))
    x, y = nd.symbols(graph).values()
    allowed = (x[0] + x[1] <= 0.2) & (y[1] >= graph.run(np.zeros(2))["y"][1] - 0.1)
    result = nd.maximize(graph, BOX, [1, 0], subject_to=allowed, certify=True)
    claim = nd.Property(BOX, (y[0] <= result.bound) | ~allowed)
    assert nd.check_certificate(result.certificate, graph, claim) == "holds"

    empty = nd.maximize(graph, BOX, [1, 0], subject_to=y[1] >= 1e3, certify=True)
    assert empty.status == "infeasible"
    assert nd.check_certificate(empty.certificate, graph, nd.Property(BOX, y[1] < 1e3)) == "holds"

    given = ((x >= -1) & (x <= -0.5)) | ((x >= 0.5) & (x <= 1))
    certificate = nd.verify(graph, nd.Property(given, y <= 99), certify=True).certificate
    reordered = nd.Property(given, (y[1] <= 99) & (y[0] <= 99))
    assert nd.check_certificate(certificate, graph, reordered) == "holds"


def test_a_counterexample_is_its_own_certificate(tmp_path):
    graph = graph_of(lambda x: nd.relu(x).sum(), (2,))
    x, y = nd.symbols(graph).values()
    given = (x >= -1) & (x <= 1) & (x.sum() <= 1.5)
    verdict = nd.verify(graph, nd.Property(given, y <= 1.4), certify=True)
    verdict.certificate.save(path := tmp_path / "point.cert")
    assert nd.check_certificate(path, graph, nd.Property(given, y <= 1.4)) == "violated"
    on_the_face = nd.Certificate(point=[0.75, 0.75])
    assert nd.check_certificate(on_the_face, graph, nd.Property(given, y <= 1.4)) == "violated"
    for point, limit in (([0.75, 0.75], 1.5), ([1, 1], 1.4), ([1.5, 0], 1.4), ([1.0], 0.5)):
        with pytest.raises(nd.CertificateError, match="not shown to violate"):
            nd.check_certificate(nd.Certificate(point=point), graph, nd.Property(given, y <= limit))


def test_a_tie_holds_without_a_certificate_and_says_so():
    graph = graph_of(nd.relu, (2,))
    verdict = nd.verify(graph, nd.Property(BOX, nd.symbols(graph)["y"] >= 0), certify=True)
    assert (verdict.status, verdict.certificate) == ("holds", None)
    assert "no certificate" in verdict.reason and "too little room" in verdict.reason


def test_what_no_certificate_covers_is_refused_before_any_search():
    smooth, plain = graph_of(nd.tanh, (2,)), graph_of(nd.relu, (2,))
    with pytest.raises(nd.UnsupportedOperatorError, match=r"\(tanh\) at .*py"):
        nd.verify(smooth, nd.Property(BOX, nd.symbols(smooth)["y"] <= 2), certify=True)
    with pytest.raises(nd.UnsupportedOperatorError, match=r"\(mul\)"):
        nd.maximize(graph_of(lambda x, u: x * u, (1,), (1,)), {"x": BOX, "u": BOX}, certify=True)
    ball = nd.Ball(np.zeros(2), 1.0, norm=2)
    with pytest.raises(nd.ArgumentError, match="Ball"):
        nd.maximize(plain, ball, [1, 1], certify=True)
    with pytest.raises(nd.ArgumentError, match="one box"):
        nd.form_milp(plain, ball, certify=True)


@pytest.mark.parametrize("tightening", ["auto", "crown"])
def test_certified_big_ms_give_the_exact_milp(tightening):
    layers = random_layers(2, (2, 3, 3, 2, 1))
    graph = network(layers)
    encoding = nd.form_milp(graph, BOX, tightening=tightening, certify=True)
    assert nd.check_certificate(encoding.certificate, graph, encoding) == "holds"
    highest = enumerated_maximum(layers, -1, 1, np.ones(1))
    assert output_range(encoding)[1] == pytest.approx(highest, abs=1e-6)
    shifted = network([(layers[0][0], layers[0][1] + 1e-6), *layers[1:]])
    with pytest.raises(nd.CertificateError):
        nd.check_certificate(encoding.certificate, shifted, encoding)


@pytest.mark.filterwarnings("ignore::ncet_dsl.ToleranceWarning")  # one output is constant
@pytest.mark.parametrize("seed", range(6))
def test_the_big_ms_of_random_graphs_are_accepted(seed):
    graph, box, _ = random_graph(seed)
    encoding = nd.form_milp(graph, box, certify=True)
    assert nd.check_certificate(encoding.certificate, graph, encoding) == "holds"


def test_a_property_of_two_copies_is_certified_either_way():
    rising, falling = (graph_of(lambda x, s=s: s * nd.relu(x).sum(), (2,)) for s in (1.0, -1.0))
    for other, status in ((rising, "holds"), (falling, "violated")):
        claim = nd.equivalence(rising, other, BOX, tolerance=0.1)
        verdict = nd.verify(rising, claim, certify=True)
        assert verdict.status == nd.check_certificate(verdict.certificate, rising, claim) == status
