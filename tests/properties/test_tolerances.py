"""A default tolerance that would hide the answer is warned of, and a chosen one is not."""

import pytest

import ncet_dsl as nd
from tests.support.milp import graph_of
from tests.support.verification import network, random_layers

pytestmark = pytest.mark.filterwarnings("error")
FLOW = graph_of(lambda x: 5e-5 * (1 - x), (1,))
WAVY = network(random_layers(0, (3, 6, 6, 1)))
PRESSURE = graph_of(lambda x: 101325 + 0.1 * WAVY(x), (3,))


def test_monotonicity_and_equivalence():
    with pytest.warns(nd.ToleranceWarning, match="default tolerance .* 5e-05") as caught:
        nd.monotonicity(FLOW, (0, 1), 0)
    assert caught[0].filename == __file__
    with pytest.warns(nd.ToleranceWarning):
        nd.equivalence(FLOW, graph_of(lambda x: 0 * x, (1,)), (0, 1))
    assert nd.verify(FLOW, nd.monotonicity(FLOW, (0, 1), 0, tolerance=1e-9)).status == "violated"
    nd.monotonicity(FLOW, (0, 1), 0, tolerance=1e-4)
    nd.monotonicity(WAVY, (0, 1), 0)


@pytest.mark.parametrize("call", [nd.maximize, nd.minimize, nd.output_range])
def test_the_gap(call):
    with pytest.warns(nd.ToleranceWarning, match="relative_gap"):
        call(PRESSURE, (-1, 1))
    call(PRESSURE, (-1, 1), relative_gap=1e-4)
    call(WAVY, (-1, 1))
    call(graph_of(lambda x: 0 * x + 7, (1,)), (-1, 1))
