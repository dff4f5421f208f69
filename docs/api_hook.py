"""A MkDocs hook that fills the API page from the packages' export lists."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

MARKER = "<!-- the exports -->"
ROOT = Path(__file__).parents[1]


def _entries(package: str) -> Iterator[str]:
    for line in (ROOT / package / "__init__.pyi").read_text(encoding="utf-8").splitlines():
        if line.startswith("# "):
            yield f"#{line}"
        elif export := re.search(r"import (\w+) as", line):
            value = getattr(import_module(package), export[1])
            if isinstance(value, ModuleType):
                yield f"::: {value.__name__}"
            else:
                yield f"::: {value.__module__}.{value.__name__}"


def on_page_markdown(markdown: str, **context: object) -> str:
    """Replace the marker by one mkdocstrings directive for each public name."""
    if MARKER not in markdown:
        return markdown
    return markdown.replace(MARKER, "\n\n".join([*_entries("ncet_dsl"), *_entries("ncet_import")]))
