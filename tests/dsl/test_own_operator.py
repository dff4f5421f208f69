import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.extending import SmoothCurve


class BumpCurve(SmoothCurve):
    image = (0.0, 1.0)
    turns = (0.0,)
    bends = (-(3**-0.5), 3**-0.5)

    def __call__(self, x):
        return 1 / (1 + x * x)

    def derivative(self, x):
        return -2 * x / (1 + x * x) ** 2

    def curvature(self, x):
        return 3 * x * x - 1


class Bump(nd.Operator, kind="bump"):
    def shape(self, *shapes):
        return shapes[0]

    def evaluate(self, *values):
        return 1 / (1 + values[0] ** 2)

    def lower(self, target, *operands):
        return target.curve(operands[0].slot, BumpCurve())


@pytest.fixture
def graph():
    b = nd.Builder()
    x = b.input("x", (1,))
    return b.build(y=nd.apply(Bump(), x) + x / 2)


@pytest.mark.parametrize("box", [(0.1, 0.4), (1, 5), (0.2, 1.5)])
def test_a_users_curve_gets_sound_bounds_that_beat_intervals(graph, box):
    values = graph.run(np.linspace(*box, 1001)[:, None])["y"]
    crown, ibp = (nd.propagate_bounds(graph, box, method=m)["y"] for m in ("crown", "ibp"))
    assert crown.contains(values)
    assert crown.width < ibp.width


def test_a_users_curve_has_no_exact_milp_and_no_onnx_form(graph):
    with pytest.raises(nd.ExactnessContractError, match="bump"):
        nd.form_milp(graph, (0, 1))
    assert [problem.operator for problem in nd.check_support(graph, "onnx")] == ["bump"]


def test_a_built_in_kind_cannot_be_taken():
    assert nd.relu
    with pytest.raises(nd.GraphError, match="is taken"):

        class Impostor(Bump, kind="relu"):
            pass
