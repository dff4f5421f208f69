"""What the plugin costs: a first run on a four-line file, and warm runs on a model.

Run it with `python -m examples.benchmarks.mypy_overhead`. The baseline is mypy without the plugin,
told by hand to skip torch and CVXPY.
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
MODEL = ROOT / "tests" / "typing" / "models" / "unet.py"
FOUR_LINES = """\
import ncet_dsl as nd
b = nd.Builder()
x = b.input("x", (4,))
graph = b.build(y=nd.linear(x, b.param("w", (2, 4))))
"""
SETTINGS = {
    "baseline": "[mypy-torch.*,cvxpy.*]\nfollow_imports = skip\nfollow_imports_for_stubs = True",
    "plugin": "plugins = ncet_dsl.mypy_plugin",
}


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


def first_run(folder: Path) -> float:
    """Make a project of the four lines and time its first run. Then put the model in its place."""
    folder.mkdir()
    (folder / "mypy.ini").write_text(f"[mypy]\n{SETTINGS[folder.name]}\n")
    (folder / "model.py").write_text(FOUR_LINES)
    seconds = cpu_seconds(folder)
    (folder / "model.py").write_text(MODEL.read_text())
    cpu_seconds(folder)
    return seconds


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
        times = {
            "first, on four lines": [first_run(folder) for folder in folders],
            "warm, nothing changed": measure(folders, repeats, edit=False),
            "warm, the model edited": measure(folders, repeats, edit=True),
        }
    rows = [
        [label, f"{plain:.2f}", f"{checked:.2f}", f"{checked / plain:.2f}"]
        for label, (plain, checked) in times.items()
    ]
    print(markdown_table(["Run", "Baseline, CPU s", "With the plugin", "Ratio"], rows))


if __name__ == "__main__":
    main()
