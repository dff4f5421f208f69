import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import ncet_dsl as nd
import ncet_import as ni
from ncet_dsl.extras import require
from tests.support.public_names import SNAPSHOT, public_lines

ROOT = Path(__file__).parents[2]
EXPORTS = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (nd, ni)
    for name in package.__all__
}


def test_the_public_names_and_signatures_are_the_recorded_ones():
    recorded, current = set(SNAPSHOT.read_text(encoding="utf-8").splitlines()), set(public_lines())
    assert not recorded - current, "these were released, so they must keep working"
    assert not current - recorded, "if deliberate, run: python -m tests.support.public_names"


def test_every_export_has_a_docstring():
    assert [name for name, value in EXPORTS.items() if not inspect.getdoc(value)] == []


def test_every_error_derives_from_the_base_and_is_documented():
    page = (ROOT / "docs/reference/errors.md").read_text(encoding="utf-8")
    errors = {v for v in EXPORTS.values() if inspect.isclass(v) and issubclass(v, Exception)}
    assert {e for e in errors if not issubclass(e, nd.NCETError | Warning)} == set()
    assert [e.__name__ for e in errors if f"`{e.__name__}`" not in page] == []


def test_building_running_and_bounding_load_neither_torch_nor_cvxpy():
    program = """
import sys
import ncet_dsl as nd
import ncet_import
b = nd.Builder()
graph = b.build(y=nd.relu(nd.linear(b.input("x", (2,)), b.param("w", (2, 2)))))
graph.run([1, 2])
nd.propagate_bounds(graph, (0, 1), method="crown")
print(sorted({"numpy", "torch", "cvxpy"} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.strip() == "['numpy']", run.stderr


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyscipopt", None)
    with pytest.raises(nd.MissingExtraError, match=r"pip install .*\[scip\]"):
        require("pyscipopt", "scip")


def test_every_extra_that_the_source_asks_for_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("ncet_*/**/*.py"))
    asked = set(re.findall(r'require\("[\w.]+", "(\w+)"', source))
    assert "plot" in asked
    assert asked <= set(project["optional-dependencies"])
