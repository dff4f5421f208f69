import sys

import numpy as np

import ncet_dsl as nd
from examples.benchmarks import passes, scale
from examples.benchmarks.tasks import small_maximization


def test_nothing_recurses_along_a_chain(tmp_path):
    graph = scale.chain(sys.getrecursionlimit() * 3 // 2 + 30)
    results = {name: work(graph) for name, work in scale.operations(tmp_path).items()}
    assert len(results["critical path"]) > sys.getrecursionlimit()
    assert results["all paths"] == (results["shortest path"],) == (results["critical path"],)
    graphs = [result for result in results.values() if isinstance(result, nd.Graph)]
    assert graphs
    for result in graphs:
        np.testing.assert_allclose(result.run(np.ones(4))["y"], 1)


def test_the_benchmark_of_passes_reports_the_plain_graph_first(tmp_path):
    first, *_ = passes.measure(small_maximization(tmp_path), repeats=1)
    assert first[:3] == ["none", 4, 2]
