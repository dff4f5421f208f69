import math
from xml.etree import ElementTree

import pytest

from examples.benchmarks import competition, hardware, optimize_report, verify_report
from examples.benchmarks.records import Answer, Record, append_record, read_records
from examples.benchmarks.scores import score


def record(tool, task, status, wall, **fields):
    answer = Answer(status=status, **fields)
    return Record(
        tool=tool,
        task=task,
        time_limit=60,
        answer=answer,
        wall=wall,
        cpu=wall / 2,
        peak_mb=100,
    )


@pytest.mark.parametrize(
    ("fields", "wrong"),
    [
        ({"status": "optimal", "value": -10.0005, "bound": -10.0}, False),
        ({"status": "optimal", "value": -9.0, "replayed": -9.0}, False),
        ({"status": "timeout", "value": -50.0, "bound": math.inf}, False),
        ({"status": "error"}, False),
        ({"status": "optimal", "value": -10.01}, True),
        ({"status": "optimal", "value": -9.0, "replayed": -10.0}, True),
        ({"status": "optimal", "value": math.nan}, True),
        ({"status": "optimal"}, True),
        ({"status": "timeout", "bound": -10.001}, True),
        ({"status": "infeasible"}, True),
    ],
)
def test_claims_are_checked_against_the_best_known_value(fields, wrong):
    assert optimize_report.is_wrong(Answer(**fields), -10.0) is wrong


def test_failures_late_and_wrong_answers_are_charged_the_limit():
    records = [
        record("ncet", "a", "error", 1, binaries=5),
        record("ncet", "b", "optimal", 61, value=1, binaries=5),
        record("ncet", "c", "optimal", 15, value=1, binaries=5),
        record("plain", "a", "optimal", 3.75, value=1, binaries=5),
        record("plain", "b", "optimal", 30, value=1, binaries=6),
        record("plain", "c", "optimal", 0.1, value=0, binaries=4),
    ]
    scores = score(records, lambda r: optimize_report.is_wrong(r.answer, 1.0))
    text = optimize_report.report(scores, dict.fromkeys("abc", 1.0))
    assert "`ncet` solves 1 of 3; wrong: none" in text
    assert "`plain` solves 2 of 3; wrong: `c`" in text
    # The ratios are 16, 2 and 1/4.
    assert "2.00 times as fast by geometric mean over 3; slower on: `c`" in text
    assert "more binaries on: `b`" in text


def test_the_verification_ratio_counts_hard_instances_that_both_decide(tmp_path):
    runs = {
        "f/easy": (("holds", 0.5), ("holds", 5)),
        "f/hard": (("holds", 8), ("holds", 1)),
        "f/harder": (("holds", 20), ("holds", 10)),
        "g/open": (("timeout", 60), ("holds", 1)),
        "g/wrong": (("holds", 30), ("violated", 1)),
    }
    records = [
        record(tool, name, *run)
        for name, pair in runs.items()
        for tool, run in zip(("marabou", "ours"), pair, strict=True)
    ]
    scores = score(records, lambda r: verify_report.is_wrong(r.answer, "holds"))
    text = verify_report.report(scores)
    assert "4.00 times as fast by geometric mean over 2" in text
    assert "`ours` decides 4 of 5; wrong: `g/wrong`" in text
    assert "| `g` | 2 | 1 | 90.00 | 1 (**1 WRONG**) | 61.00 |" in " ".join(text.split())

    verify_report.plot(scores, 60, tmp_path / "plot.svg")
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    assert "ours (4)" in (tmp_path / "plot.svg").read_text()


def test_an_infinite_bound_survives_the_results_file(tmp_path):
    stored = record("maximize", "a", "unknown", 1, bound=math.inf)
    append_record(tmp_path / "results.jsonl", stored)
    assert read_records(tmp_path / "results.jsonl") == [stored]


def test_the_competition_reports_its_held_out_instances_apart(tmp_path, capsys):
    ours, theirs = ["holds", "unknown", "holds", "holds", "unknown"], ["8", "", "", "2", "1"]
    rows = [f"f/net.onnx,f/p{k}.vnnlib,unsat,{seconds}" for k, seconds in enumerate(theirs)]
    (tmp_path / "verify.csv").write_text("\n".join(["onnx,vnnlib,expected,winner_cpu_s", *rows]))
    for k, status in enumerate(ours):
        append_record(tmp_path / "results.jsonl", record("ours", f"f/net/p{k}", status, 2))
    flags = ["--results", str(tmp_path / "results.jsonl"), "--time-limit", "60", "--report-only"]
    competition.main([str(tmp_path), *flags])
    text = " ".join(capsys.readouterr().out.split())
    assert "| `f` | 2 | 2 | 1 | 1 |" in text
    assert "2.00 times as fast by geometric mean over 2" in text


def test_more_hardware_is_judged_apart_on_long_and_short_instances(tmp_path, capsys):
    seconds = [(8, 4), (16, 2), (1, 2)]
    rows = [f"f/net.onnx,f/p{k}.vnnlib,unsat" for k in range(len(seconds))]
    (tmp_path / "verify.csv").write_text("\n".join(["onnx,vnnlib,expected", *rows]))
    for k, pair in enumerate(seconds):
        for tool, wall in zip(("ours", "ours, 2 workers"), pair, strict=True):
            append_record(tmp_path / "results.jsonl", record(tool, f"f/net/p{k}", "holds", wall))
    flags = ["--results", str(tmp_path / "results.jsonl"), "--time-limit", "60", "--report-only"]
    hardware.main([str(tmp_path), *flags])
    text = capsys.readouterr().out
    assert "over 5 s: 4.00 times as fast by geometric mean over 2" in text
    assert "up to 5 s: 0.50 times as fast by geometric mean over 1" in text
