"""The search and `run_many` on processes, on other executors, and on a local Dask cluster."""

import os
import signal
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from operator import mul, truediv

import numpy as np
import pytest

import ncet_dsl as nd
from ncet_dsl.search import tuning
from ncet_dsl.search.frontier import BestFirst
from ncet_dsl.search.workers.pool import Shared, Workers, dask_executor, run_many
from ncet_dsl.search.workers.shared_tree import SharedTree
from tests.support.verification import (
    InlineExecutor,
    below,
    failed_future,
    force,
    network,
    random_layers,
    scaled_or_die_once,
    send_half_a_result,
)

GRAPH = network(random_layers(2, (6, 8, 8, 1)))


@pytest.fixture(scope="module")
def maximum():
    result = nd.maximize(GRAPH, (-1, 1), [1.0], method="milp")
    assert result.status == "optimal"
    return result.value


@pytest.fixture(params=["input splitting", "relu branching"])
def parts(request, monkeypatch):
    """Hands out small parts from the start, and lists what comes back."""
    force(monkeypatch, request.param)
    results, take_back, ready = [], SharedTree.take_back, Workers.ready
    push = SharedTree.push

    def record(self, part, result):
        results.append(result)
        take_back(self, part, result)

    def push_and_wait(self, domains):
        """The caller would finish so small a search before the workers got any of it."""
        push(self, domains)
        end = time.monotonic() + 0.05
        while len(self) > 1 and self._lends and not self._lent and time.monotonic() < end:
            time.sleep(1e-3)

    monkeypatch.setattr(SharedTree, "take_back", record)
    monkeypatch.setattr(SharedTree, "push", push_and_wait)
    monkeypatch.setattr(tuning, "DEALING_SECONDS", 1e-3)
    monkeypatch.setattr(Workers, "ready", lambda *arguments: ready(*arguments) or True)
    monkeypatch.setattr(tuning, "PART_SECONDS", 1e-3)
    monkeypatch.setattr(tuning, "SHORT_PART_SECONDS", 1e-3)
    return results


def both_verdicts(maximum, **options):
    limits = (maximum + 0.01, maximum - 0.01)
    return [
        nd.verify(GRAPH, below(GRAPH, limit), **{"time_limit": 20, **options}).status
        for limit in limits
    ]


def all_succeeded(parts):
    return bool(parts) and not any(isinstance(part, Exception) for part in parts)


def test_spawned_processes(parts, maximum):
    assert nd.verify(GRAPH, below(GRAPH, maximum + 0.01), workers=2).status == "holds"
    assert all_succeeded(parts)


def test_threads_whose_executor_stays_usable(parts, maximum):
    with ThreadPoolExecutor(3) as executor:
        assert both_verdicts(maximum, executor=executor) == ["holds", "violated"]
        assert executor.submit(int, "7").result() == 7
    assert all_succeeded(parts)


def test_the_network_is_sent_to_a_worker_once(parts, maximum):
    executor = InlineExecutor()
    nd.verify(GRAPH, below(GRAPH, maximum + 0.01), executor=executor, workers=1)
    sent = [call for call in executor.calls if any(isinstance(part, bytes) for part in call)]
    assert len(parts) > 2
    assert len(sent) == 1


@pytest.mark.parametrize("period", [1, 3])
def test_parts_that_fail_are_redone(parts, maximum, period):
    executor = InlineExecutor(lambda number: None if number % period else failed_future())
    assert both_verdicts(maximum, executor=executor, workers=2) == ["holds", "violated"]


def test_parts_that_never_come_back_are_not_proven(parts, maximum):
    executor = InlineExecutor(lambda _: Future())
    options = {"executor": executor, "workers": 1, "time_limit": 0.3}
    assert nd.verify(GRAPH, below(GRAPH, maximum + 0.01), **options).status == "unknown"
    assert nd.verify(GRAPH, below(GRAPH, maximum - 0.01), **options).status != "holds"


def test_a_part_that_is_overdue_is_redone(parts, maximum, monkeypatch):
    monkeypatch.setattr(tuning, "OVERDUE_SECONDS", 0.05)
    executor = InlineExecutor(lambda number: Future() if number == 4 else None)
    assert both_verdicts(maximum, executor=executor, workers=2) == ["holds", "violated"]


def test_domains_that_are_lost_while_being_lent_are_not_proven(parts, maximum, monkeypatch):
    pop, lost = BestFirst.pop, []

    def pop_without_memory(self, count):
        if type(self) is BestFirst and threading.current_thread() is not threading.main_thread():
            lost.append(pop(self, len(self)))
            self.push(lost[0].take(np.array([lost[0].bound.argmin()])))
            raise MemoryError
        return pop(self, count)

    monkeypatch.setattr(BestFirst, "pop", pop_without_memory)
    verdict = nd.verify(GRAPH, below(GRAPH, maximum + 0.01), executor=InlineExecutor(), workers=1)
    assert lost
    assert verdict.status == "unknown"
    assert "MemoryError" in verdict.reason


@pytest.mark.parametrize("threads", [False, True])
def test_one_failing_item_does_not_stop_the_others(threads):
    with ThreadPoolExecutor(2) as executor:
        results = dict(run_many(truediv, 6, [1, 0, 3], executor=executor if threads else None))
    assert isinstance(results.pop(0), ZeroDivisionError)
    assert results == {1: 6, 3: 2}


def test_the_item_of_a_process_that_dies_is_redone(tmp_path):
    results = dict(run_many(scaled_or_die_once, tmp_path / "died", range(6), workers=2))
    assert (tmp_path / "died").exists()
    assert results == {item: 10 * item for item in range(6)}


def test_workers_end_while_one_is_sending_its_result(tmp_path):
    workers, marker = Workers(1, None), tmp_path / "sending"
    workers.submit(send_half_a_result, Shared(marker), None)
    while not marker.exists():
        assert not workers.collect(0.1)
    ending = threading.Thread(target=workers.__exit__, daemon=True)
    ending.start()
    ending.join(30)
    assert not ending.is_alive()


@pytest.mark.parametrize("parts", ["input splitting"], indirect=True)
def test_a_dask_worker_killed_mid_run(parts, maximum, monkeypatch):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        dask_executor(cluster.scheduler_address) as executor,
    ):
        assert dict(run_many(mul, 2, range(3), executor=executor)) == {0: 0, 1: 2, 2: 4}
        victims, collect = [cluster.workers[0].pid], Workers.collect

        def kill_then_collect(pool, *arguments):
            if victims and len(pool) == 2 and parts:
                os.kill(victims.pop(), signal.SIGTERM)
            return collect(pool, *arguments)

        monkeypatch.setattr(Workers, "collect", kill_then_collect)
        assert both_verdicts(maximum, executor=executor) == ["holds", "violated"]
        assert not victims
