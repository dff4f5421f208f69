"""What the plugin adds to a warm mypy run, with nothing changed and after an edit.

Run it with `python -m examples.benchmarks.mypy_overhead`. The first two runs are cold and slow.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from examples.benchmarks.scores import markdown_table

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "examples" / "digits.py"
SETTINGS = {"without": "allow_redefinition = True", "with": "plugins = ncet_dsl.mypy_plugin"}


def cpu_seconds(folder: Path) -> float:
    """The CPU time of one run of mypy on the model in `folder`."""
    before = os.times()
    subprocess.run(
        [sys.executable, "-m", "mypy", "model.py"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        stdout=sys.stderr,
        check=True,
    )
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def prepare(folder: Path, setting: str) -> None:
    """Make a project of the model alone, and warm its cache."""
    folder.mkdir()
    (folder / "mypy.ini").write_text(f"[mypy]\nignore_missing_imports = True\n{setting}\n")
    (folder / "model.py").write_text(MODEL.read_text())
    cpu_seconds(folder)


def measure(folders: list[Path], repeats: int, *, edit: bool) -> list[float]:
    """The median time in each folder. The runs take turns, so that noise falls on both."""
    times: dict[Path, list[float]] = {folder: [] for folder in folders}
    for repeat in range(repeats):
        for folder in folders:
            if edit:
                (folder / "model.py").write_text(f"{MODEL.read_text()}\nEDITS = {repeat}\n")
            times[folder].append(cpu_seconds(folder))
    return [statistics.median(found) for found in times.values()]


def main() -> None:
    """Print a table of the times."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, name) for name in SETTINGS]
        for folder in folders:
            prepare(folder, SETTINGS[folder.name])
        rows = []
        for label, edit in (("nothing changed", False), ("the model edited", True)):
            plain, checked = measure(folders, repeats, edit=edit)
            rows.append([label, f"{plain:.2f}", f"{checked:.2f}", f"{checked / plain - 1:.0%}"])
    print(markdown_table(["Warm run", "Without, CPU s", "With the plugin", "Added"], rows))


if __name__ == "__main__":
    main()
