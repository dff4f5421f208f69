import sys
from contextlib import closing

import psutil
import pytest

from examples.benchmarks.isolation import Limits, Worker
from examples.benchmarks.records import read_records
from examples.benchmarks.runner import collect, make_parser, select
from tests.support.scripted_tool import Script, scripted


def run(names, limits):
    with closing(Worker("tool", scripted, Script("warm-up"), limits)) as worker:
        return [worker.run(Script(name)) for name in names]


def test_a_hung_task_is_killed_and_the_next_gets_a_new_process():
    before, hung, after = run(["a", "hang", "b"], Limits(1, 1000, grace=1))
    assert [r.answer.status for r in (before, hung, after)] == [
        "optimal",
        "timeout",
        "optimal",
    ]
    assert after.answer.detail != before.answer.detail
    assert not psutil.pid_exists(int(before.answer.detail))


def test_failures_become_results_and_an_exception_keeps_the_process():
    first, unreadable, second, crash = run(["a", "unreadable", "b", "crash"], Limits(60, 1000))
    assert unreadable.answer.status == crash.answer.status == "error"
    assert unreadable.answer.detail == "ValueError: cannot read this"
    assert crash.answer.detail == "ended with code 7"
    assert first.answer.detail == second.answer.detail


def test_the_memory_cap_stops_a_task():
    assert run(["large hang"], Limits(60, 200))[0].answer.status == "memory"


@pytest.mark.skipif(sys.platform != "linux", reason="needs the kernel's high-water mark")
def test_peak_memory_is_each_tasks_own():
    large, small = run(["large", "small"], Limits(60, 1000))
    assert large.peak_mb > 300 > small.peak_mb


def test_a_tool_that_cannot_warm_up_is_not_scored():
    worker = Worker("tool", scripted, Script("unreadable"), Limits(60, 1000))
    with pytest.raises(SystemExit, match="cannot read this"):
        worker.run(Script("a"))


def test_an_interrupted_run_resumes(tmp_path):
    results = tmp_path / "results.jsonl"

    def collect_tasks(names, *flags):
        parser = make_parser(None, ["tool"], 60)
        options = parser.parse_args(["data", "--results", str(results), *flags])
        return collect({"tool": scripted}, [Script(n) for n in names], Script("warm-up"), options)

    (first,) = collect_tasks("a")
    results.write_text(results.read_text() + '{"tool": "tool", "task": "b", "ti')
    assert collect_tasks("ab", "--report-only") == [first]
    resumed = collect_tasks("ab")
    assert resumed[0] == first
    assert [record.task for record in read_records(results)] == ["a", "b"]
    assert collect_tasks("a", "--time-limit", "30")[0].time_limit == 30


def test_a_whole_name_selects_only_that_task():
    tasks = [Script("car"), Script("car_small"), Script("boat")]
    assert select(tasks, ["car"]) == tasks[:1]
    assert select(tasks, ["ca"]) == tasks[:2]
    with pytest.raises(SystemExit, match="plane"):
        select(tasks, ["plane"])
