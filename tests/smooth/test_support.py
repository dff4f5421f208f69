"""`check_support`, and the operator table that is generated from it."""

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.ir.operator import Leaf
from ncet_dsl.ops import registry
from tests.support import operator_table
from tests.support.smooth_cases import graph_of


class Opaque(nd.Operator, kind="opaque_for_support"):
    def shape(self, *shapes):
        return shapes[0]

    def evaluate(self, *values):
        return values[0]

    def lower(self, target, *operands):
        raise nd.UnsupportedOperatorError("it only runs")


def names(graph, target):
    return [node.name for node in nd.check_support(graph, target)]


def test_each_target_lists_all_that_it_refuses():
    def network(x):
        opaque = nd.apply(Opaque(), nd.tanh(x).named("curve")).named("opaque")
        return (opaque * x * nd.exp(np.ones(4))) / 0.0

    graph = graph_of(network)
    last = graph.outputs["y"]
    assert names(graph, "run") == []
    assert names(graph, "crown") == names(graph, "relaxation") == ["opaque", last]
    assert names(graph, "milp") == ["curve", "opaque", "mul", last]
    assert names(graph, "training") == names(graph, "onnx") == ["opaque"]
    assert "test_support.py" in str(nd.check_support(graph, "milp")[0])


def test_form_milp_refuses_the_same_nodes_and_offers_a_way_on():
    graph = graph_of(lambda x: nd.softmax(nd.gelu(x).named("first") * 2).named("second"))
    assert names(graph, "milp") == ["first", "second"]
    with pytest.raises(nd.ExactnessContractError, match=r"(?s)'first'.*'second'.*form_relaxation"):
        nd.form_milp(graph, (0, 1))


def test_a_misspelt_target_gets_a_suggestion():
    with pytest.raises(nd.ArgumentError, match="Did you mean 'milp'"):
        nd.check_support(graph_of(nd.relu), "MILP")


def test_the_table_has_every_operator():
    listed = {operator_table.specimen(s).node("y").operator.kind for s in operator_table.SPECIMENS}
    ours = {k for k, cls in registry().items() if cls.__module__.startswith("ncet_dsl.")}
    assert listed == {kind for kind in ours if not issubclass(registry()[kind], Leaf)}


def test_the_table_is_current():
    written = operator_table.PAGE.read_text(encoding="utf-8")
    assert written == operator_table.page(), "run python -m tests.support.operator_table"
