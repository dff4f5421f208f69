"""How many planted shape mistakes mypy finds, and whether it complains of the correct models.

Run it with `python -m examples.benchmarks.planted_mistakes FOLDER`. The folder holds correct models
as Python files, and `mistakes.csv` with the columns `model`, `right` and `wrong`. A row plants one
mistake by replacing the first `right` in `<model>.py` by `wrong`.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from examples.benchmarks.scores import markdown_table

ROOT = Path(__file__).parents[2]


class Mistake(NamedTuple):
    """One row of `mistakes.csv`, and the model's source with the mistake in it."""

    model: str
    wrong: str
    source: str


def read_mistakes(folder: Path) -> list[Mistake]:
    """The planted mistakes of the models in `folder`."""
    with (folder / "mistakes.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        if not {"model", "right", "wrong"} <= set(rows.fieldnames or ()):
            raise ValueError("the first line of mistakes.csv must be model,right,wrong")
        mistakes = []
        for row in (row for row in rows if any(row.values())):
            source = (folder / f"{row['model']}.py").read_text(encoding="utf-8-sig")
            if not row["right"] or row["right"] not in source:
                raise ValueError(f"{row['model']}.py does not contain {row['right']!r}")
            planted = source.replace(row["right"], row["wrong"], 1)
            mistakes.append(Mistake(row["model"], row["wrong"], planted))
    return mistakes


def shape_errors(folder: Path) -> Counter[str]:
    """How many shape errors mypy reports in each module of `folder`."""
    (folder / "mypy.ini").write_text("[mypy]\nplugins = ncet_dsl.mypy_plugin\n")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--output=json", *(p.name for p in folder.glob("*.py"))],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    if done.returncode > 1:
        raise ValueError(f"mypy did not finish:\n{done.stdout}{done.stderr}")
    errors = [json.loads(line) for line in done.stdout.splitlines() if line.strip()]
    return Counter(Path(error["file"]).stem for error in errors if error["code"] == "shape")


def report(folder: Path) -> str:
    """A table of the counts for each model, and the mistakes that were missed."""
    mistakes, models = read_mistakes(folder), sorted(folder.glob("*.py"))
    with tempfile.TemporaryDirectory() as scratch:
        for model in models:
            shutil.copyfile(model, Path(scratch, model.name))
        for number, mistake in enumerate(mistakes):
            Path(scratch, f"planted_{number}.py").write_text(mistake.source, encoding="utf-8")
        errors = shape_errors(Path(scratch))
    missed = [mistake for number, mistake in enumerate(mistakes) if not errors[f"planted_{number}"]]
    planted = Counter(mistake.model for mistake in mistakes)
    caught = planted - Counter(mistake.model for mistake in missed)
    counts = {m.stem: (caught[m.stem], planted[m.stem], errors[m.stem]) for m in models}
    totals = map(sum, zip(*counts.values(), strict=True))
    rows = [[name, *map(str, row)] for name, row in (*counts.items(), ("all", totals))]
    table = markdown_table(["Model", "Caught", "Planted", "False alarms"], rows)
    return "\n".join([table, *(f"Missed in {m.model}: {m.wrong}" for m in missed)])


def main() -> None:
    """Print the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the models and their mistakes.csv")
    try:
        print(report(parser.parse_args().folder))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
