import json
from types import SimpleNamespace

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_import.cli import main


def _unsafe_above(limit):
    lines = [f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1")]
    lines += ["(assert (<= -1 X_0 1))", "(assert (<= -1 X_1 1))", f"(assert (>= Y_0 {limit}))"]
    return "\n".join(lines)


@pytest.fixture
def graph(tmp_path, monkeypatch):
    """Files for `y = relu(x0 + 2 x1, x0 - x1)`, in the working folder. `y0` reaches 3."""
    monkeypatch.chdir(tmp_path)
    b = nd.Builder()
    weight = b.param("w", (2, 2), value=np.array([[1.0, 2.0], [1.0, -1.0]]))
    graph = b.build(y=nd.relu(nd.linear(b.input("x", (2,)), weight).named("z")))
    nd.save(graph, "net.ncet")
    nd.to_onnx(graph, "net.onnx")
    (tmp_path / "safe.vnnlib").write_text(_unsafe_above(3.5))
    (tmp_path / "unsafe.vnnlib").write_text(_unsafe_above(2.5))
    return graph


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.fixture
def cli(graph, capfd):
    """Runs a command line in this process."""

    def cli(line):
        code = main(line.split())
        out, err = capfd.readouterr()
        data = json.loads(out, parse_constant=_not_json) if "--json" in line else None
        return SimpleNamespace(code=code, out=out, err=err, data=data)

    return cli
