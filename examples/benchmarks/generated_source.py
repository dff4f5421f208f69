"""Write PyTorch models as typed source, and check each file against its model and with mypy.

The file of models is that of ``examples.benchmarks.models``, and is run as code. Every model of it
that imports is taken, and ResNet-18 too.
"""

import argparse
import runpy
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import ncet_dsl as nd
import ncet_import as ni
from examples.benchmarks.models import TOLERANCE, tables
from examples.benchmarks.resnet import IMAGE, resnet18

MYPY_CONFIG = "[mypy]\nplugins = ncet_dsl.mypy_plugin\nstrict = True\n"


def imported_models(file: Path) -> Iterator[tuple[str, nn.Module, nd.Graph]]:
    factories = {name: make for table in tables(file).values() for name, make in table.items()}
    for name, make in {**factories, "resnet18": lambda: (resnet18(), [IMAGE])}.items():
        module, shapes = make()
        try:
            yield name, module, ni.from_torch(module, *shapes)
        except nd.NCETError:
            continue


def equals_model(path: Path, module: nn.Module) -> bool:
    """Whether the file's graph, given the module's weights, computes what the module does."""
    graph = ni.load_weights(runpy.run_path(str(path))["build"](), module)
    dtype = getattr(torch, graph.source_dtype)
    inputs = [torch.rand(2, *shape, dtype=dtype) * 2 - 1 for shape in graph.input_shapes.values()]
    ours = graph.run(*inputs).values()
    with torch.no_grad():
        theirs = tree_leaves(module(*inputs))
    return all(np.allclose(a, b, TOLERANCE, TOLERANCE) for a, b in zip(ours, theirs, strict=True))


def mypy_errors(folder: Path) -> list[str]:
    """What one strict run with the plugin reports on the files of the folder."""
    (folder / "mypy.ini").write_text(MYPY_CONFIG)
    files = sorted(path.name for path in folder.glob("*.py"))
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--no-error-summary", *files],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    return (done.stdout + done.stderr).splitlines()


def report(file: Path, folder: Path) -> bool:
    torch.manual_seed(0)
    lengths, wrong = {}, []
    for name, module, graph in imported_models(file):
        path, text = folder / f"{name}_source.py", nd.to_source(graph)
        path.write_text(text, encoding="utf-8")
        lengths[name] = len(text.splitlines())
        wrong += [] if equals_model(path, module) else [name]
    errors = mypy_errors(folder)
    print(*errors, *(f"{name} differs from its model" for name in wrong), sep="\n")
    print(f"{len(lengths) - len(wrong)} of {len(lengths)} files equal their model")
    print(f"{len(errors)} messages from mypy")
    print(f"lines: median {np.median([*lengths.values()]):.0f}, ResNet-18 {lengths['resnet18']}")
    return not (wrong or errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="a Python file with CASES and REFUSE")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the files")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        return 0 if report(options.models, folder) else 1


if __name__ == "__main__":
    sys.exit(main())
