"""The command line of the VNN-LIB standard, and the replay that every `sat` needs."""

import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch

import ncet_dsl as nd
from ncet_import.cli import main

NETWORKS = """(vnnlib-version <2.0>)
(declare-network f (declare-input A real [1, 2]) (declare-hidden H real [1,2] "pre")
    (declare-output P real [2]))
(declare-network g (%s f) (declare-input B float32 [2]) (declare-output Q float32 [1,2]))
(assert (and (>= A[0,0] 0.0) (<= A[0,0] 0.00001) (>= A[0,1] 0.1) (<= A[0,1] 0.7)))
(assert (and (== A[0,0] B[0]) (== A[0,1] B[1]) (< H[0,0] -0.2) (> Q[0,1] (+ P[1] 0.05))))
"""


def save(path, signature, body, constants=""):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    stored = f"<{constants}>" if constants else ""
    onnx.save(onnx.parser.parse_model(f"{header} net {signature} {stored} {{ {body} }}"), path)


@pytest.fixture(autouse=True)
def files(graph):
    for name, w in (("f", 1), ("g", 1.1)):
        body = "product = MatMul(x, w) pre = Identity(product) y = Relu(pre)"
        weight = f"float[2,2] w = {{{w}, {w}, -{w}, {w}}}"
        save(f"{name}.onnx", "(float[N,2] x) => (float[N,2] y)", body, weight)
    Path("pair.vnnlib").write_text(NETWORKS % "isomorphic-to")
    Path("same.vnnlib").write_text(NETWORKS % "equal-to")


PAIR = "verify pair.vnnlib --network g=g.onnx --network f=f.onnx"


def witness(text):
    """The headings and the values that follow `sat`."""
    assert re.fullmatch(r"sat\n(\w+ \w+ \[[\d,]*\]\n(-?\d+(\.\d+)?\n)+)+", text)
    blocks = re.findall(r"(\w+ .*)\n([^A-Z]+)", text)
    return {heading: np.array(numbers.split(), float) for heading, numbers in blocks}


def in_onnxruntime(path, x):
    return onnxruntime.InferenceSession(path).run(None, {"x": np.float32(x)})[0].ravel()


def test_a_witness_lists_every_variable_as_onnxruntime_computes_it(cli):
    ran = cli(f"{PAIR} --timeout 60 -o result.txt")
    found = witness(ran.out)
    headings = "A real [1,2]|H real [1,2]|P real [2]|B float32 [2]|Q float32 [1,2]"
    assert "|".join(found) == headings and Path("result.txt").read_text() == ran.out
    a, h, p, b, q = found.values()
    assert (p == in_onnxruntime("f.onnx", [a])).all() and (q == in_onnxruntime("g.onnx", [b])).all()
    assert (a == b).all() and h == pytest.approx([a[0] - a[1], a.sum()]) and q[1] > p[1] + 0.05
    assert ran.code == 1 and "float32, but it is answered over the reals" in ran.err


def test_an_equation_between_inputs_is_met_up_to_rounding(cli):
    query = "(declare-network f (declare-input X real [2]) (declare-output Y real [2]))"
    inputs = "(assert (<= 0.1 X[0] 0.1)) (assert (== (+ X[0] (* 3 X[1])) 0.7))"
    Path("q.vnnlib").write_text(f"{query} {inputs} (assert (> Y[1] 0.29))")
    x, _ = witness(cli("verify q.vnnlib --network f=f.onnx").out).values()
    assert x == pytest.approx([0.1, 0.2], abs=1e-11)


def test_the_other_answers_are_one_word(cli):
    assert cli("verify same.vnnlib --network f=f.onnx").out == "unsat\n"
    assert cli("verify same.vnnlib --network f=f.onnx --timeout 0").out == "timed-out\n"
    assert cli("verify safe.vnnlib --network any=net.onnx").out == "unsat\n"
    assert cli("verify f.onnx same.vnnlib").out.startswith("holds")


def test_assignments_are_serialised_in_their_declared_types(cli):
    printed = witness(cli(PAIR).out)
    assert cli(f"{PAIR} --serialise-assignments found").out == "sat\n"
    for heading, values in printed.items():
        name, kind, shape = heading.split()
        array = onnx.numpy_helper.to_array(onnx.load_tensor(f"found/{name}.pb"))
        assert array.dtype == {"real": np.float64, "float32": np.float32}[kind]
        assert str(list(array.shape)).replace(" ", "") == shape
        assert array.ravel() == pytest.approx(values, abs=0.2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("verify pair.vnnlib", "with --network NAME=FILE"),
        ("verify pair.vnnlib --network f=f.onnx", "lacks ['g']"),
        ("verify f.onnx pair.vnnlib", "needs the networks ['f', 'g'] by name"),
        (f"{PAIR} --network h=f.onnx", "not 'h'"),
        (f"{PAIR} --network f=g.onnx", "twice"),
        ("verify same.vnnlib --network f=f.onnx --network g=f.onnx", "takes no --network"),
        ("verify same.vnnlib --network f.onnx", "not like NAME=net.onnx"),
        ("verify f.onnx same.vnnlib --network f=f.onnx", "the query alone"),
        ("verify same.vnnlib --network f=net.onnx", "'pre'"),
        ("supports", "one of the arguments"),
    ],
)
def test_mistakes_get_an_error_and_no_answer(cli, line, message):
    ran = cli(line)
    assert (ran.code, ran.out) == (2, "") and message in ran.err


def test_the_query_fills_in_open_sizes_and_may_declare_initializers(cli):
    signature = "(float[2] shift, float[N,M] x) => (float[N,M] y)"
    save("open.onnx", signature, "y = Add(x, shift)", "float[2] shift = {0.5, 2}")
    box = "".join(f"(assert (<= 0 X[{i},{j}] {i + j}))" for i in range(3) for j in range(2))
    inputs = "(declare-input S real [2]) (declare-input X real [3,2])"
    for declared in (inputs, inputs.partition(") ")[2]):
        query = f"(declare-network f {declared} (declare-output Y real [3,2])) {box}"
        Path("q.vnnlib").write_text(f"{query} (assert (>= Y[2,1] 4.5))")
        *shift, x, y = witness(cli("verify q.vnnlib --network f=open.onnx").out).values()
        assert y == pytest.approx(x + [0.5, 2] * 3) and y[5] >= 4.5
        assert np.ravel(shift).tolist() == ([0.5, 2] if "S real" in declared else [])


def test_a_table_lists_several_networks_in_a_cell(cli):
    both = "\"[('f', 'f.onnx'), ('g', '%s.onnx')]\""
    rows = [f"{both % 'g'},./pair.vnnlib", f"{both % 'f'},same.vnnlib", "f.onnx,same.vnnlib"]
    Path("t.csv").write_text("\n".join([*rows, f"{both % 'g'},same.vnnlib"]))
    line = "verify t.csv -o results.csv --counterexamples found --json"
    ran = cli(line)
    assert ran.err.count("answered over the reals") == 1
    results = [row["result"] for row in ran.data["instances"]]
    assert results == ["sat", "unsat", "unsat", "error"]
    assert len(witness(next(Path("found").iterdir()).read_text())) == 5
    Path("g.onnx").write_bytes(Path("f.onnx").read_bytes())
    assert cli(line).data["instances"][0]["result"] == "unsat"
    Path("t.csv").write_text("\"[('f', 'f.onnx'), ('f', 'g.onnx')]\",same.vnnlib")
    assert "t.csv:1: list each network once" in cli(line).err


def test_the_box_of_a_query_about_two_copies(cli):
    Path("q.vnnlib").write_text(
        re.sub(r'\(declare-hidden.*"\)|\(< H.*?\)', "", NETWORKS % "equal-to")
    )
    found = cli("bounds f.onnx q.vnnlib --json").data["bounds"]["y"]
    assert (found["lower"][1], found["upper"][1]) == pytest.approx((0.1, 0.70001))


def test_capabilities(cli, capfd):
    assert cli("supports --multiple-network-theories").out == "SNET\nMENET\nMINET\nMNET\n"
    assert cli("supports --onnx-element-types").out == "real\n"
    assert {"Conv", "Gemm", "Relu"} < set(cli("supports --onnx-operators").out.split("\n"))
    lowest, highest = map(int, cli("supports --onnx-opset-versions").out.split())
    assert lowest < 18 < highest
    with pytest.raises(SystemExit, match="0"):
        main(["--name"])
    assert capfd.readouterr().out == "ncet-dsl\n"


class Cancelling(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x + 1000) - 1000


def replayed(cli, network, top, unsafe, seconds=60):
    """The command's run, and the numbers of its result file."""
    declared = "(declare-const X_0 Real) (declare-const Y_0 Real)"
    Path("p.vnnlib").write_text(f"{declared} (assert (<= 0 X_0 {top})) (assert {unsafe})")
    ran = cli(f"verify {network} p.vnnlib --trusted -o result.txt --json --timeout {seconds}")
    return ran, list(map(float, re.findall(r" (\S+?)\)", Path("result.txt").read_text())))


@pytest.mark.parametrize(("network", "runtime"), [("c.onnx", "onnxruntime"), ("c.pt2", "torch")])
def test_sat_needs_a_replay_in_the_networks_own_runtime(cli, network, runtime):
    """In float32, x + 1000 is a multiple of 6.1e-5."""
    body = "a = Add(x, c) b = Relu(a) y = Sub(b, c)"
    save("c.onnx", "(float[1,1] x) => (float[1,1] y)", body, "float c = {1000}")
    if runtime == "torch":
        torch.export.save(torch.export.export(Cancelling(), (torch.zeros(3, 1),)), "c.pt2")
    ran, numbers = replayed(cli, network, 2e-5, "(>= Y_0 1e-5)", seconds=1)
    assert (ran.code, numbers) == (3, []) and f"but not in {runtime}" in ran.data["reason"]
    # Over the reals, the deepest point is 4e-5, where float32 gives 6.1e-5.
    ran, (x, y) = replayed(cli, network, 2e-4, "(or (<= 2.5e-5 Y_0 5.5e-5) (<= 1.2e-4 Y_0 1.3e-4))")
    assert ran.code == 1 and y == Cancelling()(torch.tensor(x)).item() == 2**-13


def test_a_model_that_onnxruntime_cannot_run_says_so(cli):
    save(
        "d.onnx",
        "(double[1,1,1] x) => (double[1,1,1] y)",
        "y = Conv(x, w)",
        "double[1,1,1] w = {0.3}",
    )
    ran, (x, y) = replayed(cli, "d.onnx", 3, "(>= Y_0 0.7)")
    assert y == 0.3 * x >= 0.7 and "because onnxruntime cannot run" in ran.err


def test_a_replay_that_fails_gives_no_sat(cli, monkeypatch):
    verify = nd.verify

    def with_a_broken_runtime(*arguments, **options):
        monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *_: 1 / 0)
        return verify(*arguments, **options)

    monkeypatch.setattr(nd, "verify", with_a_broken_runtime)
    ran = cli("verify net.onnx unsafe.vnnlib --timeout 1")
    assert ran.code == 3 and "onnxruntime fails to replay" in ran.out


def test_a_float32_query_is_answered_for_float32_without_a_notice(cli):
    """Over the reals y is x, but in float32 it is rounded to an even number."""
    constants = "float big = {16777216}"
    save(
        "saw.onnx", "(float[N,1] x) => (float[N,1] y)", "s = Add(x, big) y = Sub(s, big)", constants
    )
    network = "(declare-network f (declare-input X float32 [1]) (declare-output Y float32 [1]))"
    for name, limit in (("near", 1.5), ("far", 50)):
        Path(f"{name}.vnnlib").write_text(
            f"{network} (assert (<= 0 X[0] 1.2)) (assert (> Y[0] {limit}))"
        )
    assert in_onnxruntime("saw.onnx", [[1.1]]) == 2
    over_reals = cli("verify saw.onnx near.vnnlib")
    assert over_reals.code == 0 and "--arithmetic float32" in over_reals.err
    assert cli("verify saw.onnx near.vnnlib --arithmetic float32 --timeout 0.2").code != 0
    ran = cli("verify saw.onnx far.vnnlib --arithmetic float32 --json")
    assert (ran.code, ran.err, ran.data["record"]["options"]["arithmetic"]) == (0, "", "float32")
    bounds = cli("bounds saw.onnx --lower 0 --upper 1.2 --arithmetic float32 --json").data["bounds"]
    assert bounds["y"]["upper"][0] >= 2


def test_results_over_the_reals_do_not_settle_a_table_for_float32(cli):
    Path("table.csv").write_text("net.onnx,safe.vnnlib,60\n")
    flags = ("", "--arithmetic float32", "--arithmetic float32")
    runs = [cli(f"verify table.csv -o results.csv --json {flag}").data for flag in flags]
    assert [(run["status"], run["resumed"]) for run in runs] == [
        ("holds", 0),
        ("holds", 0),
        ("holds", 1),
    ]
