"""The user's modules, read from their files, because mypy keeps no function bodies in its cache."""

import ast
import os
import sys
import sysconfig
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.util import resolve_name
from pathlib import Path

LIBRARY = ("ncet_dsl", "ncet_import")
_NEVER_FOLLOWED = {*LIBRARY, "jaxtyping", "numpy", "pydantic", "torch"}


@dataclass(frozen=True)
class Source:
    """A module's name, file and contents. A package without `__init__.py` has no contents."""

    name: str
    path: Path
    text: bytes

    @cached_property
    def checksum(self) -> int:
        """Changes with the contents."""
        return zlib.crc32(self.text)

    def parse(self) -> ast.Module:
        """A new syntax tree, which is empty if the module has an error that mypy will report."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text)
        except (SyntaxError, ValueError, RecursionError):
            return ast.Module([], [])

    def absolute(self, statement: ast.ImportFrom) -> str:
        """The full name of the module that a statement here imports from."""
        package = self.name if self.path.stem == "__init__" else self.name.rpartition(".")[0]
        try:
            return resolve_name("." * statement.level + (statement.module or ""), package)
        except ImportError:
            return ""


@lru_cache(maxsize=4096)
def imported_names(source: Source) -> frozenset[str]:
    """Every module that `source` may import, with the packages above it."""
    names: list[str] = []
    for node in ast.walk(source.parse()):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (module := source.absolute(node)):
            names += [f"{module}.{alias.name}" for alias in node.names]
    return frozenset(prefix for name in names for prefix in prefixes(name))


def prefixes(name: str) -> Iterator[str]:
    """`a`, `a.b` and `a.b.c` for `a.b.c`."""
    parts = name.split(".")
    return (".".join(parts[: count + 1]) for count in range(len(parts)))


def may_be_followed(module: str) -> bool:
    """False for this library and the packages that traces stand in for, wherever they lie."""
    return module.partition(".")[0] not in _NEVER_FOLLOWED


def is_installed(path: Path) -> bool:
    """Whether a file belongs to an installed package, and not to the user's project."""
    return not {"site-packages", "dist-packages", "typeshed"}.isdisjoint(path.parts)


class Sources:
    """Finds modules as the project's files are now.

    Args:
        folders: Where to look, before `MYPYPATH`, the working folder and `sys.path`.
        replaced: The text that an editor has given in the place of a file's, by resolved path.
    """

    def __init__(self, folders: Sequence[str], replaced: Mapping[Path, bytes]) -> None:
        standard = Path(sysconfig.get_path("stdlib"))
        listed = [*folders, *os.environ.get("MYPYPATH", "").split(os.pathsep), ".", *sys.path]
        self._folders = [
            folder
            for folder in dict.fromkeys(Path(name).resolve() for name in listed)
            if is_installed(folder) or not folder.is_relative_to(standard)
        ]
        self._replaced = replaced
        self._found: dict[tuple[str, Path], Source | None] = {}

    def read(self, name: str, path: Path) -> Source:
        """The module in a known file."""
        text = self._replaced.get(path.resolve())
        if text is None:
            text = path.read_bytes() if path.is_file() else b""
        return Source(name, path, text)

    def reachable(self, source: Source) -> dict[str, Source]:
        """`source` and the modules that are followed from it, directly or not."""
        depth = source.name.count(".") + (source.path.stem == "__init__")
        parents = source.path.resolve().parents
        root = parents[min(depth, len(parents) - 1)]
        found, waiting = {source.name: source}, [source]
        while waiting:
            for name in sorted(imported_names(waiting.pop()) - found.keys()):
                if (name, root) not in self._found:
                    self._found[name, root] = self._find(name, root)
                if imported := self._found[name, root]:
                    found[name] = imported
                    waiting.append(imported)
        return found

    def _find(self, name: str, root: Path) -> Source | None:
        """An installed module is followed only if it is written in the DSL."""
        parts = name.split(".")
        if not may_be_followed(name) or parts[0] in sys.stdlib_module_names:
            return None
        places = [folder.joinpath(*parts) for folder in (root, *self._folders)]
        for place in places:
            for path in (place / "__init__.py", place.with_name(f"{place.name}.py")):
                if path.is_file():
                    source = self.read(name, path)
                    return None if is_installed(path) and b"ncet_dsl" not in source.text else source
        folder = next((place for place in places if place.is_dir()), None)
        is_package = folder and not is_installed(folder)
        return Source(name, folder / "__init__.py", b"") if folder and is_package else None
