"""Judge the answers of the optimisation benchmark, and word its report."""

import math
from collections.abc import Mapping

from examples.benchmarks.records import Answer
from examples.benchmarks.scores import (
    Score,
    Scores,
    common_tasks,
    listing,
    markdown_table,
    slower_tasks,
    speed_up,
    tally,
)

PEERS = ("ncet", "omlt")
OURS = ("plain", "maximize")
RELATIVE_GAP = 1e-4
# A best known value is itself rounded, and was found in float32 or within a solver's tolerance.
RELATIVE_SLACK, ABSOLUTE_SLACK = 1e-5, 2e-6
REPLAY_TOLERANCE = 1e-4


def is_wrong(answer: Answer, best_known: float) -> bool:
    """Whether a claim contradicts the best known value, or the network at the reported point."""
    if answer.status in ("infeasible", "unbounded"):
        return True
    floor = best_known - RELATIVE_SLACK * abs(best_known) - ABSOLUTE_SLACK
    if answer.bound is not None and not answer.bound >= floor:
        return True
    if answer.value is None:
        return answer.status == "optimal"
    if answer.status == "optimal" and not answer.value >= floor - RELATIVE_GAP * abs(best_known):
        return True
    return answer.replayed is not None and not math.isclose(
        answer.value,
        answer.replayed,
        rel_tol=REPLAY_TOLERANCE,
        abs_tol=REPLAY_TOLERANCE,
    )


def report(scores: Mapping[str, Scores], best_known: Mapping[str, float]) -> str:
    """Return Markdown: a table of seconds and binaries, the summary, and what is left unsolved."""
    lines = [tally(tool, results, "solves") for tool, results in scores.items()]
    lines += [
        _comparison(ours, scores[ours], peer, scores[peer])
        for ours in OURS
        for peer in PEERS
        if ours in scores and peer in scores
    ]
    parts = [
        _main_table(scores, best_known),
        "\n".join(lines),
        _unsolved_table(scores, best_known),
    ]
    return "\n\n".join(part for part in parts if part)


def _binaries(results: Scores) -> dict[str, int]:
    counts = {task: s.record.answer.binaries for task, s in results.items()}
    return {task: count for task, count in counts.items() if count is not None}


def _main_table(scores: Mapping[str, Scores], best_known: Mapping[str, float]) -> str:
    columns: dict[str, Mapping[str, object]] = {
        f"`{tool}` (s)": {task: s.outcome for task, s in results.items()}
        for tool, results in scores.items()
    }
    columns |= {f"`{tool}` binaries": _binaries(results) for tool, results in scores.items()}
    columns = {title: column for title, column in columns.items() if column}
    rows = [
        [f"`{task}`", *(column.get(task, "-") for column in columns.values())]
        for task in best_known
        if any(task in results for results in scores.values())
    ]
    return markdown_table(["Task", *columns], rows)


def _comparison(our_name: str, ours: Scores, peer_name: str, peer: Scores) -> str:
    line = (
        f"- `{our_name}` against `{peer_name}`: {speed_up(ours, peer, common_tasks(ours, peer))}; "
        f"slower on: {listing(slower_tasks(ours, peer))}"
    )
    mine, theirs = _binaries(ours), _binaries(peer)
    if compared := [task for task in mine if task in theirs]:
        more = [task for task in compared if mine[task] > theirs[task]]
        line += f"; more binaries on: {listing(more)} (of {len(compared)} compared)"
    return line + "."


def _unsolved_table(scores: Mapping[str, Scores], best_known: Mapping[str, float]) -> str:
    rows = [
        _unsolved_row(s, best_known[task])
        for results in scores.values()
        for task, s in results.items()
        if not s.solved
    ]
    header = ["Unsolved", "Tool", "Outcome", "Value", "Best known", "Bound", "Detail"]
    return markdown_table(header, rows) if rows else ""


def _unsolved_row(result: Score, best_known: float) -> list[str]:
    record, answer = result.record, result.record.answer
    numbers = ["-" if x is None else f"{x:.6g}" for x in (answer.value, best_known, answer.bound)]
    detail = " ".join(answer.detail.replace("`", "'").split())
    return [
        f"`{record.task}`",
        f"`{record.tool}`",
        result.outcome,
        *numbers,
        detail and f"`{detail}`",
    ]
