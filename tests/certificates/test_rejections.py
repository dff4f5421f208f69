"""The checker says no. The truth comes from cutting a box into linear pieces, in fractions."""

import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.bounding.folded.multipliers import Subproblems
from ncet_dsl.certificates import format as certificate_format
from ncet_dsl.certificates.recorder.answers import certificate_of_emptiness
from ncet_dsl.numerics.deadline import Deadline
from ncet_dsl.properties.property import query_of
from ncet_dsl.search import tuning
from tests.support.fuzzing import damaged_bytes, seeds
from tests.support.milp import network, random_layers
from tests.support.polygons import exact_maximum, linear_pieces

FIXTURE = Path(__file__).with_name("version_1.cert")


def maxima(layers, reach=1.0):
    pieces = linear_pieces(layers, -reach, reach)
    return np.array([exact_maximum(pieces, [0, 0, *row]) for row in np.eye(2)])


def claim_of(graph, limits, reach=1.0):
    return nd.Property((-reach, reach), nd.symbols(graph)["y"] <= limits)


def recorded(graph, limits, kind):
    """A proof by one kind of branching."""
    with pytest.MonkeyPatch.context() as patch:
        if kind == "units":
            patch.setattr(tuning, "SOME_INPUTS", 0)
        else:
            patch.setattr(tuning, "INPUT_SPLITTING_SHARE", 1e9)
            patch.setattr(tuning, "TURN_SECONDS", (1e-3, 1e-3))
        query = query_of(claim_of(graph, limits), graph)
        return certificate_of_emptiness(query, Deadline.after(60, counted=True))


@cache
def proven(kind):
    layers = random_layers(5, (2, 6, 6, 2))
    graph, peaks = network(layers), maxima(layers)
    limits = peaks + 1e-3
    certificate = recorded(graph, limits, kind)
    return SimpleNamespace(**locals())


@pytest.fixture(params=["inputs", "units"])
def proof(request):
    return proven(request.param)


def with_stage(certificate, number, **arrays):
    stages = list(certificate.proofs[0])
    stages[number] = replace(stages[number], **arrays)
    return nd.Certificate((stages,))


def assert_rejected(certificate, graph, claim, match=None):
    with pytest.raises(nd.CertificateError, match=match):
        nd.check_certificate(certificate, graph, claim)


def test_the_untouched_proof_branches_and_is_accepted(proof):
    variables = proof.certificate.proofs[0][-1].variables
    assert variables.any() and (variables.max() <= 2) == (proof.kind == "inputs")
    claim = claim_of(proof.graph, proof.limits)
    assert nd.check_certificate(proof.certificate, proof.graph, claim) == "holds"


def test_a_dropped_leaf_or_case(proof):
    claim, stage = claim_of(proof.graph, proof.limits), proof.certificate.proofs[0][-1]
    names = "closed_nodes", "closed_goals", "weights", "slopes", "shifts"
    for dropped in np.random.default_rng(0).permutation(len(stage.closed_nodes))[:8]:
        fewer = {name: np.delete(getattr(stage, name), dropped, axis=0) for name in names}
        assert_rejected(with_stage(proof.certificate, -1, **fewer), proof.graph, claim, "open")
    without_last = nd.Certificate((proof.certificate.proofs[0][:-1],))
    assert_rejected(without_last, proof.graph, claim, "nothing rules out")
    assert_rejected(nd.Certificate(), proof.graph, claim, "0 boxes")


def test_a_moved_split_or_an_altered_multiplier_or_bound(proof):
    claim, certificate = claim_of(proof.graph, proof.limits), proof.certificate
    first, last = certificate.proofs[0][0], certificate.proofs[0][-1]
    for altered in (
        with_stage(certificate, -1, points=last.points + 0.9),
        with_stage(certificate, -1, weights=0 * last.weights),
        with_stage(certificate, -1, weights=-last.weights),
        with_stage(certificate, -1, slopes=last.slopes + 50),
        with_stage(certificate, 0, limits=first.limits - 1e-3),
    ):
        assert_rejected(altered, proof.graph, claim)


def test_a_changed_weight_a_wider_box_and_a_tighter_claim(proof):
    rng, falsified = np.random.default_rng(1), 0
    for _ in range(8):
        layers = [(weight.copy(), bias) for weight, bias in proof.layers]
        weight = layers[rng.integers(3)][0]
        weight.flat[rng.integers(weight.size)] += rng.normal(0, 0.2)
        if (maxima(layers) > proof.limits).any():
            graph, falsified = network(layers), falsified + 1
            assert_rejected(proof.certificate, graph, claim_of(graph, proof.limits))
    assert falsified
    assert (maxima(proof.layers, 1.05) > proof.limits).any()
    assert_rejected(proof.certificate, proof.graph, claim_of(proof.graph, proof.limits, 1.05))
    for tighter in np.where(np.eye(2), proof.peaks - 1e-12, proof.limits):
        assert_rejected(proof.certificate, proof.graph, claim_of(proof.graph, tighter))


def test_no_tampering_proves_a_false_claim(proof):
    rng, false = np.random.default_rng(2), claim_of(proof.graph, proof.peaks - 1e-9)
    for _ in range(25):
        number = rng.integers(len(proof.certificate.proofs[0]))
        arrays = {k: v for k, v in vars(proof.certificate.proofs[0][number]).items() if v.size}
        name = rng.choice(list(arrays))
        values = arrays[name].copy()
        extremes = [0, 1, 2, 3] if values.dtype.kind in "iu" else [0, -1, 1e30, -1e30, 1e-40]
        values[rng.random(values.shape) < rng.choice([0.1, 1])] = rng.choice(extremes)
        with pytest.raises(nd.CertificateError):
            altered = with_stage(proof.certificate, number, **{name: values})
            nd.check_certificate(altered, proof.graph, false)


@pytest.mark.parametrize("kind", ["inputs", "units"])
def test_a_bug_in_the_bounder_gives_a_rejected_certificate(kind, monkeypatch):
    proof, backward = proven(kind), Subproblems.backward

    def too_low(*arguments):
        bound = backward(*arguments)
        bound.offset -= 0.1
        return bound

    monkeypatch.setattr(Subproblems, "backward", too_low)
    certificate = recorded(proof.graph, proof.limits, kind)
    assert_rejected(certificate, proof.graph, claim_of(proof.graph, proof.limits), "does not close")


def test_a_file_of_version_1_is_still_accepted():
    proof = proven("units")
    assert (
        nd.check_certificate(FIXTURE, proof.graph, claim_of(proof.graph, proof.limits)) == "holds"
    )


def test_a_bad_file_gets_a_clear_error(tmp_path, monkeypatch):
    path, data = tmp_path / "bad.cert", FIXTURE.read_bytes()
    first = data[: data.index(b"\n") + 1]
    for content, message in (
        (b"", "not a certificate"),
        (data.replace(b"certificate 1", b"certificate 2"), "version 2.*Upgrade"),
        (data[:-9], "cut short"),
        (data + b"\n", "after its end"),
        (first + zlib.compress(b"\xff" * 12), "cut short"),
    ):
        path.write_bytes(content)
        with pytest.raises(nd.CertificateError, match=message):
            nd.Certificate.load(path)
    with pytest.raises(nd.CertificateError, match="No such file"):
        nd.Certificate.load(tmp_path / "none.cert")
    monkeypatch.setattr(certificate_format, "MOST_BYTES", 10_000)
    for content in (first + zlib.compress(bytes(10_001)), bytes(10_001)):
        path.write_bytes(content)
        with pytest.raises(nd.CertificateError, match="larger than the limit"):
            nd.Certificate.load(path)


def test_damaged_content_never_proves_a_false_claim(tmp_path):
    proof, (first, rest) = proven("units"), FIXTURE.read_bytes().split(b"\n", 1)
    false, path = claim_of(proof.graph, proof.peaks - 1e-9), tmp_path / "damaged.cert"
    for rng in seeds(25):
        path.write_bytes(first + b"\n" + zlib.compress(damaged_bytes(rng, zlib.decompress(rest))))
        assert_rejected(path, proof.graph, false)
