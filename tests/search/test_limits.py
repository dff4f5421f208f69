"""Repeatable runs, and what is left when time runs out or the parent dies."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import psutil
import pytest

import ncet_dsl as nd
from tests.support.milp import graph_of
from tests.support.verification import network, random_layers


def answers(graph):
    found = nd.maximize(graph, (-1, 1), time_limit=0.15, repeatable=True)
    claim = nd.Property((-1, 1), nd.symbols(graph)["y"] <= found.value + 0.5)
    verdict = nd.verify(graph, claim, time_limit=0.15, repeatable=True)
    return found.value, found.bound, found.inputs["x"].tolist(), verdict.margin, verdict.stage


@pytest.mark.parametrize("activation", [nd.relu, nd.tanh])
def test_a_repeatable_run_does_not_depend_on_the_clock(monkeypatch, activation):
    graph = network(random_layers(0, (12, 20, 20, 1)), activation)
    first, ticks = answers(graph), count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) ** 2)
    assert answers(graph) == first
    assert first[0] + 0.5 < first[1] < np.inf  # both were cut short, after some work


def test_a_repeatable_run_takes_no_workers():
    graph = graph_of(nd.relu, (1,))
    with ThreadPoolExecutor(1) as executor, pytest.raises(nd.ArgumentError, match="repeatable"):
        nd.maximize(graph, (0, 1), repeatable=True, executor=executor)


def test_a_range_that_runs_out_of_time_is_no_looser_than_crown():
    (weight, bias), (head, _) = random_layers(0, (4, 16, 4))

    def closed_loop(x):
        for _ in range(12):
            x = 0.9 * x + 0.01 * nd.linear(nd.relu(nd.linear(x, weight, bias)), head)
        return x

    graph = graph_of(closed_loop, (4,))
    crown = nd.propagate_bounds(graph, (-1, 1), "crown")["y"]
    found = nd.output_range(graph, (-1, 1), time_limit=0.15, repeatable=True)["y"]
    assert not found.tight.all()
    assert (found.lower >= crown.lower - 1e-9).all() and (found.upper <= crown.upper + 1e-9).all()


PARENT = """
import os, time
from ncet_dsl.search.workers.pool import Shared, Workers
if __name__ == "__main__":
    with Workers(2, None) as pool:
        while not pool.ready(("os",)):
            time.sleep(0.01)
        print("ready", flush=True)
        time.sleep(60)
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_workers_end_with_their_parent(tmp_path, ending):
    (script := tmp_path / "parent.py").write_text(PARENT)
    with subprocess.Popen(
        [sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as parent:
        assert parent.stdout.readline() == b"ready\n"
        children = psutil.Process(parent.pid).children()
        os.kill(parent.pid, ending)
    for _ in range(600):
        if not (alive := [child for child in children if _is_alive(child)]):
            break
        time.sleep(0.05)
    for child in alive:
        child.kill()
    assert len(children) >= 2 and not alive


def _is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
