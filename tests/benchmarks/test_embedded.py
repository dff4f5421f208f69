import numpy as np
import pytest

from examples.benchmarks.embedded import TOOLS, is_good, is_wrong
from examples.benchmarks.embedded_tools import EmbeddedProblem

PROBLEMS = """
from types import SimpleNamespace
import cvxpy as cp
import numpy as np

class Network:  # |x - 0.25|
    activation = "relu"
    layers = (np.array([[1.0], [-1]]), np.array([-0.25, 0.25])), (np.ones((1, 2)), np.zeros(1))

def build(row, folder, embed):
    x = cp.Variable(1)
    encoding = embed(Network, (-np.ones(1), np.ones(1)), x)
    limits = [encoding.outputs[0] >= 0.5, *encoding.constraints]
    return SimpleNamespace(
        problem=cp.Problem(cp.Minimize(cp.norm1(x) + 3), limits),
        encodings=[encoding],
        replay=lambda: (abs(x.value[0]) + 3, 0.5 - abs(x.value[0] - 0.25)),
    )
"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_is_given_the_same_problem_and_is_judged(tool, tmp_path):
    if tool != "solve":
        pytest.importorskip(tool)
    (tmp_path / "problems.py").write_text(PROBLEMS)
    answer = TOOLS[tool](EmbeddedProblem("distance", tmp_path, {}))(60)
    assert answer.status == "optimal"
    np.testing.assert_allclose([answer.value, answer.replayed, answer.bound], 3.25, rtol=0.01)
    assert is_good(answer, 3.25) and not is_wrong(answer, 3.25)
    assert is_wrong(answer, 3.1) and not is_good(answer, 3.1)
