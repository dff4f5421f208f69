"""Running mypy with the plugin on many small modules at once."""

import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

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

# Only the packages that the cases name are in sight. The others would take a minute to check.
_VISIBLE = ("jaxtyping", "numpy")
_CONFIG = """\
[mypy]
strict = True
no_site_packages = True
mypy_path = {root}, packages
{plugins}

[mypy-ncet_dsl.*,ncet_import.*,jaxtyping.*,numpy.*]
ignore_errors = True
"""


def module(body):
    """A whole module: the prelude, and then `body`."""
    return PRELUDE + dedent(body).strip("\n") + "\n"


class Project:
    """A folder of modules with a mypy configuration."""

    def __init__(self, folder, *, plugin=True):
        self.folder = folder
        plugins = "plugins = ncet_dsl.mypy_plugin" if plugin else ""
        (folder / "mypy.ini").write_text(_CONFIG.format(root=ROOT, plugins=plugins))
        (folder / "packages").mkdir()
        for name in _VISIBLE:
            shutil.copytree(
                Path(find_spec(name).origin).parent,
                folder / "packages" / name,
                ignore=shutil.ignore_patterns("tests", "__pycache__", "*.so"),
            )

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
            timeout=600,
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
