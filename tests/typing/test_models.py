"""Whole models with planted mistakes. Building each one is the reference."""

from pathlib import Path

import pytest

import ncet_dsl as nd
from examples.benchmarks.planted_mistakes import read_mistakes
from tests.support.static_checking import findings, mistakes, run

FOLDER = Path(__file__).with_name("models")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_a_correct_model_passes_and_is_followed_to_its_end(path):
    assert isinstance(run(path.read_text())["build"](), nd.Graph)
    found = findings(path.read_text())
    assert found.mistakes == {} and found.unknowns == {}


@pytest.mark.parametrize("mistake", read_mistakes(FOLDER), ids=lambda m: f"{m.model}: {m.wrong}")
def test_a_planted_mistake_is_found(mistake):
    with pytest.raises(nd.ShapeError):
        run(mistake.source)["build"]()
    assert mistakes(mistake.source)


def test_a_row_that_plants_nothing_is_refused(tmp_path):
    (tmp_path / "net.py").write_text("width = 3\n")
    (tmp_path / "mistakes.csv").write_text("model,right,wrong\nnet,depth,width\n")
    with pytest.raises(ValueError, match=r"net\.py does not contain 'depth'"):
        read_mistakes(tmp_path)
