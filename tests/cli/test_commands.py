import re
import subprocess
import sys
from pathlib import Path

import highspy
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import ncet_dsl as nd
from ncet_import.cli import main
from ncet_import.cli.arguments import parse


@pytest.mark.parametrize("network", ["net.onnx", "net.ncet"])
def test_verdicts_have_their_exit_codes_and_result_files(cli, network):
    for arguments, code, status, result in (
        ("safe.vnnlib", 0, "holds", "unsat"),
        ("--workers 2 unsafe.vnnlib", 1, "violated", "sat"),
        ("none.vnnlib", 2, "error", "error"),
        ("safe.vnnlib --time-limit 0", 3, "unknown", "timeout"),
    ):
        ran = cli(f"verify {network} {arguments} -o result.txt --json")
        assert (ran.code, ran.data["status"]) == (code, status)
        assert Path("result.txt").read_text().split()[0] == result
    assert float(ran.data["margin"]) == -np.inf


def test_the_result_file_replays_in_onnxruntime(cli):
    ran = cli("verify net.onnx unsafe.vnnlib -o result.txt")
    assert ran.out.startswith("violated") and ran.err == ""
    text = Path("result.txt").read_text()
    assert text.startswith("sat\n((X_0 ") and text.endswith("))\n")
    values = {name: float(value) for name, value in re.findall(r"\((\w+) ([^()]+)\)", text)}
    x = np.array([[values["X_0"], values["X_1"]]], dtype=np.float32)
    (y,) = onnxruntime.InferenceSession("net.onnx").run(None, {"x": x})[0]
    assert y[0] >= 2.5 and abs(x).max() <= 1
    assert y == pytest.approx([values["Y_0"], values["Y_1"]], abs=1e-6)


@pytest.mark.parametrize(
    ("error", "code", "result"),
    [(ZeroDivisionError, 4, "error"), (KeyboardInterrupt, 130, "unknown")],
)
def test_a_failure_is_not_taken_for_a_verdict(cli, monkeypatch, error, code, result):
    def failing(*_, **__):
        raise error

    Path("result.txt").write_text("unsat\n")
    monkeypatch.setattr(nd, "verify", failing, raising=False)
    ran = cli("verify net.ncet safe.vnnlib -o result.txt")
    assert (ran.code, ran.out, ran.err.count("\n")) == (code, "", 1)
    assert Path("result.txt").read_text() == f"{result}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("prove", "invalid choice"),
        ("verify net.onnx", "give a PROPERTY"),
        ("verify none.onnx safe.vnnlib", "none.onnx: No such file"),
        ("verify safe.vnnlib net.onnx", "safe.vnnlib"),
        ("verify net.onnx safe.vnnlib --time-limit nan", "not a number of seconds"),
        ("verify net.onnx safe.vnnlib --workers 0", "at least 1"),
        ("verify net.onnx safe.vnnlib --device cuda:99", "CUDA device"),
        ("verify net.onnx safe.vnnlib -o safe.vnnlib", "also an input"),
        ("verify net.onnx safe.vnnlib -o none/result.txt", "cannot write"),
        ("inspect .", "directory"),
        ("inspect weights.pt", "not a network"),
        ("inspect model.pt2", "--trusted"),
        ("inspect net.onnx --input-shape 3,4", "NAME=3,32,32"),
        ("bounds net.onnx", "needs a box"),
        ("bounds net.onnx --lower 0", "go together"),
        ("bounds net.onnx safe.vnnlib --lower 0", "not both"),
        ("bounds net.onnx --lower 0 0 0 --upper 1", "one number or 2"),
        ("bounds net.onnx --lower 1 --upper 0", "crossed"),
        ("export net.onnx net.txt", "must end in"),
        ("export net.onnx net.onnx", "also an input"),
        ("export net.onnx out.ncet --lower 0 --upper 1", "--lower applies only"),
        ("export net.onnx out.mps", "needs a box"),
        ("draw net.onnx out.png", "does not end in"),
    ],
)
def test_bad_input_gets_one_line(cli, line, message):
    for name in ("weights.pt", "model.pt2"):
        Path(name).write_bytes(b"PK")
    ran = cli(f"{line} --json")
    assert (ran.code, ran.data["status"]) == (2, "error")
    assert ran.err.count("\n") == 1 and message in ran.err


def test_inspect(cli):
    data = cli("inspect net.ncet --json").data
    assert (data["inputs"], data["parameters"], data["exact_milp"]) == ({"x": [2]}, 4, True)
    assert [node["operator"] for node in data["nodes"]] == ["input", "linear", "relu"]
    b = nd.Builder()
    nd.save(b.build(y=nd.tanh(b.input("\x1b[2J", ())).named("bend")), "smooth.ncet")
    out = cli("inspect smooth.ncet").out
    assert "no, because of bend (tanh)" in out and "\x1b" not in out


def test_a_trusted_exported_program(cli):
    module = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.ReLU())
    module[0].weight.data = torch.tensor([[1.0, 2.0], [1.0, -1.0]])
    torch.export.save(torch.export.export(module.eval(), (torch.zeros(1, 2),)), "model.pt2")
    assert cli("verify model.pt2 safe.vnnlib --trusted").code == 0
    assert cli("verify model.pt2 unsafe.vnnlib --trusted").code == 1


@pytest.mark.parametrize("box", ["safe.vnnlib", "box.npz", "--lower -1e0 -1 --upper 1"])
def test_bounds(cli, box):
    np.savez("box.npz", lower=-np.ones((1, 2)), upper=1)
    found = cli(f"bounds net.ncet {box} --method ibp --all --json").data["bounds"]
    assert found["z"]["lower"] == pytest.approx([-3, -2])
    assert found["y"]["upper"] == pytest.approx([3, 2])


def test_printed_bounds_are_rounded_outwards(cli):
    out = cli("bounds net.ncet --lower 0.11111119 0 --upper 0.22222221 0").out
    assert re.search(r"y\[0\] +0.1111111 +0.2222223", out)


def test_export_converts_both_ways(cli, graph):
    assert cli("export net.onnx a.ncet").code == cli("export a.ncet b.onnx.gz").code == 0
    assert cli("export b.onnx.gz c.ncet --json").data["format"] == "archive"
    assert nd.load("c.ncet").run([1.0, 0.25])["y"].tolist() == [1.5, 0.75]


@pytest.mark.parametrize(
    ("name", "objective", "optimum"),
    [("m.mps", "--maximize 1 1", 3), ("m.lp", "--minimize 1 -1", -2)],
)
def test_an_exported_milp_has_the_known_optimum(cli, name, objective, optimum):
    data = cli(f"export net.onnx {name} --box safe.vnnlib {objective} --json").data
    assert {"tensor": "x", "index": [1], "role": "value"} in data["columns"].values()
    solver = highspy.Highs()
    solver.silent()
    solver.readModel(name)
    solver.run()
    assert solver.getObjectiveValue() == pytest.approx(optimum, abs=1e-5)


def test_draw(cli):
    assert cli("draw net.ncet").out.startswith("digraph")
    assert cli("draw net.ncet --format mermaid --json").data["picture"].startswith("flowchart")
    assert cli("draw net.onnx net.svg --box safe.vnnlib").code == 0
    assert "unstable" in Path("net.svg").read_text()


def test_the_demo_replays_a_proven_optimum_within_its_bounds(cli):
    ran = cli("demo --json")
    data = ran.data
    assert (ran.code, data["status"], data["written"]["status"]) == (0, "optimal", "holds")
    assert data["value"] == pytest.approx(data["replayed"], abs=1e-4)
    assert data["value"] == pytest.approx(1.28, abs=0.2)  # the maximum of what it was trained on
    assert all(data["value"] <= ends["upper"] for ends in data["bounds"].values())
    assert data["milp"]["binary_variables"] > 0


@pytest.mark.parametrize("command", ["verify", "inspect", "bounds", "export", "draw", "demo"])
def test_help_has_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    examples = re.findall(r"^  ncet-dsl (.*)", capsys.readouterr().out, re.MULTILINE)
    assert {parse(example.split()).command for example in examples} == {command}


@pytest.mark.parametrize(
    ("line", "code", "unused"),
    [("--help", 0, {"numpy"}), ("verify net.onnx unsafe.vnnlib", 1, {"torch", "cvxpy"})],
)
def test_a_process_imports_only_what_it_needs(graph, line, code, unused):
    command = [sys.executable, "-X", "importtime", "-m", "ncet_import.cli", *line.split()]
    ran = subprocess.run(command, capture_output=True, text=True)
    imported = set(re.findall(r"\| +(\w+)$", ran.stderr, re.MULTILINE))
    assert ran.returncode == code and "argparse" in imported and not imported & unused


def test_outputs_chooses_a_value_inside_an_onnx_file(cli):
    found = cli("bounds net.onnx --lower -1 --upper 1 --outputs z --json").data["bounds"]
    assert list(found) == ["z"]
    assert found["z"]["lower"] == pytest.approx([-3, -2])
    assert cli("verify net.onnx unsafe.vnnlib --outputs z --json").data["outputs"]["z"][0] >= 2.5
    assert "only to ONNX" in cli("inspect net.ncet --outputs z").err


def test_export_writes_the_opset_that_is_asked_for(cli):
    assert cli("export net.ncet old.onnx --opset 13").code == 0
    assert onnx.load("old.onnx").opset_import[0].version == 13
    assert "only to onnx" in cli("export net.onnx other.ncet --opset 13").err
