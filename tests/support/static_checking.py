"""Running the shape check, by itself and within mypy."""

import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from textwrap import dedent

from ncet_dsl.mypy_plugin.sources import Source, Sources
from ncet_dsl.mypy_plugin.tracing.findings import check_module

ROOT = Path(__file__).parents[2]

PRELUDE = """\
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Final, Required, TypeAlias, TypedDict, TypeVar

import numpy as np
from jaxtyping import Float

import ncet_dsl as nd
from ncet_dsl import Ref
from ncet_dsl.layers import MLP, BatchNorm, Conv2d, Linear, Residual, Sequential

b = nd.Builder()
image = b.input("image", (3, 8, 8))
vector = b.input("vector", (4,))
matrix = b.input("matrix", (4, 6))
"""

_CONFIG = """\
[mypy]
strict = True
plugins = ncet_dsl.mypy_plugin
"""


def module(body):
    """A whole module: the prelude, and then `body`."""
    return PRELUDE + dedent(body).strip("\n") + "\n"


def findings(source, path=Path("case.py")):
    """What the plugin would hand to mypy for a module, which saves mypy's own seconds."""
    sources = Sources([], {}).reachable(Source(path.stem, path, source.encode()))
    return check_module(path.stem, sources)


def mistakes(source, path=Path("case.py")):
    """The `(line, message)` pairs of a module's shape errors."""
    return [(site.line, text) for site, text in findings(source, path).mistakes.items()]


def run(source):
    """Really run a module, and return its globals."""
    names = {"__name__": __name__}
    exec(compile(source, "case", "exec", dont_inherit=True), names)
    return names


class Project:
    """A folder of modules with the documented mypy configuration."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "mypy.ini").write_text(_CONFIG)

    def write(self, name, source):
        (self.folder / f"{name}.py").write_text(source)

    def run(self, *arguments, tool="mypy"):
        """What the tool prints."""
        done = subprocess.run(
            [sys.executable, "-m", tool, *arguments],
            cwd=self.folder,
            env={**os.environ, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode in (0, 1) and not done.stderr, done.stdout + done.stderr
        return done.stdout

    def check(self, modules):
        """The `(line, message)` pairs that mypy gives for each of `modules`, by name."""
        for name, source in modules.items():
            self.write(name, source)
        output = self.run(*(f"{name}.py" for name in modules))
        found = defaultdict(list)
        for name, line, message in re.findall(r"^(\w+)\.py:(\d+): (.*)$", output, re.MULTILINE):
            found[name].append((int(line), message))
        return found
