"""Judge the verdicts of the verification benchmark, word its report and draw its plot."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from examples.benchmarks.records import PROVEN, Answer
from examples.benchmarks.scores import (
    Score,
    Scores,
    common_tasks,
    markdown_table,
    slower_tasks,
    speed_up,
    tally,
)

# Quicker instances mostly measure the reading of files.
HARD_SECONDS = 1.0


def is_wrong(answer: Answer, expected: str) -> bool:
    """Whether a verdict was given that is not the agreed one."""
    return answer.status in PROVEN and answer.status != expected


def report(scores: Mapping[str, Scores]) -> str:
    """Return Markdown: a table by family, and the summary."""
    lines = [
        tally(tool, results, "decides") + _undecided(results) for tool, results in scores.items()
    ]
    lines += [
        _comparison(tool, scores[tool], baseline, scores[baseline])
        for baseline in ("marabou", "ours")
        for tool in scores
        if baseline in scores and tool not in ("marabou", baseline)
    ]
    return _family_table(scores) + "\n\n" + "\n".join(lines)


def instance_table(scores: Mapping[str, Scores]) -> str:
    """Return a Markdown table of every instance's seconds."""
    rows = [
        [f"`{name}`", *(r[name].outcome if name in r else "-" for r in scores.values())]
        for name in _instances(scores)
    ]
    return markdown_table(["Instance", *(f"`{tool}` (s)" for tool in scores)], rows)


def plot(scores: Mapping[str, Scores], time_limit: float, path: Path) -> None:
    """Draw, for each tool, how many instances it decides within a given time each."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4.0), layout="constrained")
    axes = figure.subplots()
    for tool, results in scores.items():
        seconds = sorted(s.seconds for s in results.values() if s.solved)
        counts = [*range(1, len(seconds) + 1), len(seconds)]
        axes.step(
            [*seconds, time_limit],
            counts,
            where="post",
            label=f"{tool} ({len(seconds)})",
        )
    axes.set(xscale="log", xlabel="Seconds for one instance", ylabel="Instances decided")
    axes.set_ylim(0, len(_instances(scores)) * 1.02)
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "decided"}):
        figure.savefig(path, format="svg", metadata={"Date": None})


def _instances(scores: Mapping[str, Scores]) -> list[str]:
    return list(dict.fromkeys(name for results in scores.values() for name in results))


def family(name: str) -> str:
    """The family of the instance with this name."""
    return name.partition("/")[0]


def _family_table(scores: Mapping[str, Scores]) -> str:
    header = ["Family", "Instances"]
    header += [f"`{tool}` {column}" for tool in scores for column in ("decided", "total (s)")]
    rows = []
    for group, size in Counter(map(family, _instances(scores))).items():
        row = [f"`{group}`", str(size)]
        for results in scores.values():
            row += _family_cells([s for name, s in results.items() if family(name) == group])
        rows.append(row)
    return markdown_table(header, rows)


def _family_cells(members: list[Score]) -> list[str]:
    if not members:
        return ["-", "-"]
    decided, wrong = sum(s.solved for s in members), sum(s.wrong for s in members)
    warning = f" (**{wrong} WRONG**)" if wrong else ""
    return [f"{decided}{warning}", f"{sum(s.seconds for s in members):.2f}"]


def _undecided(results: Scores) -> str:
    causes = Counter(s.outcome for s in results.values() if not s.solved and not s.wrong)
    counts = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
    return f" Undecided: {counts}." if causes else ""


def _comparison(name: str, ours: Scores, baseline: str, theirs: Scores) -> str:
    both = [
        task for task in common_tasks(ours, theirs) if ours[task].solved and theirs[task].solved
    ]
    hard = [task for task in both if theirs[task].seconds > HARD_SECONDS]
    slower = slower_tasks(ours, theirs)
    lost = sum(not ours[task].solved for task in slower)
    return (
        f"- `{name}` against `{baseline}`, on instances that both decide and that take "
        f"`{baseline}` over {HARD_SECONDS:g} s: {speed_up(ours, theirs, hard)}. Of all instances "
        f"it is slower on {len(slower)}, and leaves {lost} of these undecided."
    )
