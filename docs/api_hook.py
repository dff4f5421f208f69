"""A MkDocs hook that fills the API page from the packages' export lists."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

MARKER = "<!-- the exports -->"
PACKAGES = {"ncet_dsl": "nd", "ncet_import": "ni"}
ROOT = Path(__file__).parents[1]


def _entries() -> Iterator[str]:
    shown: dict[str, str] = {}
    for package, alias in PACKAGES.items():
        for line in (ROOT / package / "__init__.pyi").read_text(encoding="utf-8").splitlines():
            if line.startswith("# "):
                yield f"#{line}"
            elif export := re.search(r"import (?!_)(\w+) as", line):
                name, value = f"{alias}.{export[1]}", getattr(import_module(package), export[1])
                module = "" if isinstance(value, ModuleType) else f"{value.__module__}."
                path = module + value.__name__
                if path in shown:
                    yield f"### `{name}`\n\nThe same as [`{shown[path]}`][{path}]."
                else:
                    shown[path] = name
                    yield f"::: {path}\n    options: {{heading: {name}, toc_label: {name}}}"


def on_page_markdown(markdown: str, **context: object) -> str:
    """Replace the marker by one mkdocstrings directive for each public name."""
    return markdown.replace(MARKER, "\n\n".join(_entries())) if MARKER in markdown else markdown
