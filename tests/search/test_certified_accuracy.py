"""Certified accuracy, on a classifier whose robust radii are known."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ncet_dsl as nd
from tests.support.milp import graph_of
from tests.support.verification import InlineExecutor, failed_future

# The scores are |x0| and |x1|, so a sample is robust up to half the difference between them.
GRAPH = graph_of(abs, (2,))
INPUTS = np.array([[1.0, 0.0], [0.5, 0.4], [0.1, -0.9], [0.2, 0.8]])
LABELS = [0, 0, 1, 0]


@pytest.mark.parametrize("threads", [False, True])
def test_shares_and_verdicts_in_order(threads):
    with ThreadPoolExecutor(2) as pool:
        executor = pool if threads else None
        result = nd.certified_accuracy(GRAPH, INPUTS, LABELS, 0.1, executor=executor)
    assert (result.accuracy, result.certified, result.unknown) == (0.75, 0.5, 0)
    assert [v.status for v in result.verdicts] == ["holds", "violated", "holds", "violated"]


def test_on_processes_with_a_progress_bar(capsys):
    result = nd.certified_accuracy(GRAPH, INPUTS, LABELS, 0.45, workers=2, progress=True)
    assert result.certified == 0.25
    assert "4/4" in capsys.readouterr().err


def test_the_valid_range_limits_the_radius():
    arguments = (GRAPH, [[0.9, 0.0]], [0], 0.5)
    assert nd.certified_accuracy(*arguments).certified == 0
    assert nd.certified_accuracy(*arguments, clip=([0.6, -1], 1)).certified == 1


def test_lost_samples_are_unknown():
    executor = InlineExecutor(lambda _: failed_future())
    result = nd.certified_accuracy(GRAPH, INPUTS, LABELS, 0.1, executor=executor)
    assert (result.certified, result.unknown) == (0, 1)
    assert "the worker is gone" in result.verdicts[0].reason


@pytest.mark.parametrize(
    ("inputs", "labels", "message"),
    [
        (INPUTS, [0, 1], "a label for each"),
        (INPUTS[:0], [], "one or more samples"),
        (INPUTS, [0, 0.5, 1, 1], "whole numbers"),
        (INPUTS, [0, 0, 2, 0], "sample 2"),
        (INPUTS[:, :1], LABELS, "sample 0"),
    ],
)
def test_bad_data_is_refused(inputs, labels, message):
    with pytest.raises(nd.NCETError, match=message):
        nd.certified_accuracy(GRAPH, inputs, labels, 0.1)
