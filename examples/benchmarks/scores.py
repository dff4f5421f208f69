"""Judged results, and the arithmetic that compares tools."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from tabulate import tabulate

from examples.benchmarks.records import PROVEN, Clock, Record


@dataclass(frozen=True)
class Score:
    """A record with a verdict on it. Unless solved, it is charged the whole time limit."""

    record: Record
    wrong: bool
    solved: bool
    seconds: float

    @property
    def outcome(self) -> str:
        """The seconds if solved, and otherwise why not."""
        status = self.record.answer.status
        if self.wrong:
            return f"**WRONG** ({status})"
        if self.solved:
            return f"{self.seconds:.3g}"
        return "timeout" if status in PROVEN else status


Scores = dict[str, Score]
"""One tool's scores by task name."""


def score(
    records: Iterable[Record], is_wrong: Callable[[Record], bool], clock: Clock = "wall"
) -> dict[str, Scores]:
    """Judge records, by tool. A task is solved by a proven answer that is right and in time."""
    scores: dict[str, Scores] = {}
    for record in records:
        wrong = is_wrong(record)
        seconds = record.wall if clock == "wall" else record.cpu
        solved = record.answer.status in PROVEN and not wrong and seconds <= record.time_limit
        charged = seconds if solved else record.time_limit
        scores.setdefault(record.tool, {})[record.task] = Score(record, wrong, solved, charged)
    return scores


def speed_up(ours: Scores, peer: Scores, tasks: Sequence[str]) -> str:
    """Word the geometric mean of the peer's seconds over ours."""
    if not tasks:
        return "no tasks to compare"
    ratio = geometric_mean(peer[task].seconds / ours[task].seconds for task in tasks)
    return f"{ratio:.2f} times as fast by geometric mean over {len(tasks)}"


def common_tasks(first: Scores, second: Scores) -> list[str]:
    """The tasks that both tools ran."""
    return [task for task in first if task in second]


def slower_tasks(ours: Scores, peer: Scores) -> list[str]:
    """The tasks on which we are charged more seconds than the peer."""
    return [task for task in common_tasks(ours, peer) if ours[task].seconds > peer[task].seconds]


def tally(tool: str, scores: Scores, verb: str) -> str:
    """One line on a tool: how many it solved, which it got wrong, and its peak memory."""
    solved = sum(s.solved for s in scores.values())
    wrong = [task for task, s in scores.items() if s.wrong]
    peak = max(s.record.peak_mb for s in scores.values())
    return (
        f"- `{tool}` {verb} {solved} of {len(scores)}; wrong: {listing(wrong)}; "
        f"peak memory {peak:.0f} MB."
    )


def listing(tasks: Sequence[str]) -> str:
    """Task names for a sentence."""
    return ", ".join(f"`{task}`" for task in tasks) or "none"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table whose cells are printed as they are."""
    cells = [[str(cell).replace("|", r"\|") for cell in row] for row in rows]
    return tabulate(cells, header, tablefmt="github", disable_numparse=True)
