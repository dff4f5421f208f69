"""Answers as JSON."""

import json
import os
import pickle
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest

import ncet_dsl as nd
import ncet_import as ni


def network():
    b = nd.Builder()
    h = b.input("x", (3,))
    for number, shape in enumerate([(20, 3), (20, 20)]):
        h = nd.relu(nd.linear(h, b.param(f"w{number}", shape), b.param(f"b{number}", shape[:1])))
    return b.build(y=nd.linear(h, b.param("last", (2, 20))))


def parsed(answer):
    return json.loads(answer.to_json(), parse_constant=pytest.fail)


def hashes(graph, box, upper):
    record = nd.verify(graph, nd.output_within(graph, box, upper=upper), time_limit=0).record
    return record.network_hash, record.claim_hash


def test_a_verdict_has_the_version_the_options_and_the_counts(tmp_path):
    graph = network()
    top = nd.maximize(graph, (-3, 3), [1, 0], repeatable=True).bound
    claim = nd.output_within(graph, (-3, 3), upper=[top + 1e-3, np.inf])
    verdict = nd.verify(graph, claim, time_limit=np.inf, repeatable=True)
    assert verdict.to_json(tmp_path / "a.json") == (tmp_path / "a.json").read_text()
    data = parsed(verdict)
    record = data["record"]
    assert (data["status"], data["margin"]) == ("holds", verdict.margin)
    assert (record["call"], record["version"]) == ("verify", nd.__version__)
    wanted = {"time_limit": "Infinity", "repeatable": True, "workers": None, "arithmetic": "real"}
    assert wanted.items() <= record["options"].items()
    assert record["domains"] > 0
    assert record["turns"][verdict.stage] > 0 < record["seconds"][verdict.stage]
    assert nd.verify(graph, claim, time_limit=np.inf, repeatable=True).record == verdict.record
    assert pickle.loads(pickle.dumps(verdict)).to_json() == verdict.to_json()


def test_points_and_infinities_read_back():
    graph = network()
    result = nd.minimize(graph, (-1, 1), [1, 0])
    assert parsed(result)["inputs"]["x"] == result.inputs["x"].tolist()
    unknown = nd.verify(graph, nd.output_within(graph, (-1, 1), upper=0), time_limit=0)
    assert float(parsed(unknown)["margin"]) == -np.inf


def test_every_result_has_a_record_of_its_own_question():
    graph, x = network(), np.zeros(3)
    encoding = nd.form_milp(graph, (-0.01, 0.01))
    problem = cp.Problem(cp.Maximize(encoding.outputs[0][0]), encoding.constraints)
    results = [
        nd.maximize(graph, (-0.1, 0.1), [1, 0]),
        nd.maximize(graph, (-0.1, 0.1), [0, 1]),
        nd.minimize(graph, (-0.1, 0.1), [1, 0]),
        nd.find_adversarial(graph, x, 0.01),
        nd.min_adversarial_radius(graph, x, 0.01),
        nd.solve(problem, encoding),
    ]
    records = [parsed(result)["record"] for result in results]
    assert len({record["network_hash"] for record in records}) == 1
    assert len({record["claim_hash"] for record in records}) == len(records)
    assert [record["call"] for record in records[-2:]] == ["min_adversarial_radius", "solve"]


def test_the_hashes_follow_every_weight_and_every_part_of_the_claim():
    graph = network()
    own, claim = hashes(graph, (-1, 1), 1.0)
    last = np.array(graph.parameters["last"])
    last[1, 7] = np.nextafter(last[1, 7], 1)
    changed = ni.load_weights(graph, {**graph.parameters, "last": last})
    assert hashes(changed, (-1, 1), 1.0)[0] != own
    balls = [nd.Ball(np.zeros(3), 1.0, norm) for norm in (1, 2)]
    others = [
        hashes(graph, *part)
        for part in [((-1, 1), 2), ((-1, 2), 1), *zip(balls, [1, 1], strict=True)]
    ]
    assert {pair[0] for pair in others} == {own}
    assert len({claim, *(pair[1] for pair in others)}) == 5


def test_the_hashes_are_the_same_from_an_archive_in_another_process(tmp_path):
    nd.save(graph := network(), tmp_path / "net.ncet")
    code = (
        "import ncet_dsl as nd, sys; g = nd.load(sys.argv[1]); "
        "r = nd.verify(g, nd.output_within(g, (-1, 1), upper=1.0), time_limit=0).record; "
        "print(r.network_hash, r.claim_hash)"
    )
    words, environment = (
        [sys.executable, "-c", code, tmp_path / "net.ncet"],
        {"PYTHONHASHSEED": "7"},
    )
    printed = subprocess.check_output(words, env=os.environ | environment, text=True)
    assert tuple(printed.split()) == hashes(graph, (-1, 1), 1.0)
