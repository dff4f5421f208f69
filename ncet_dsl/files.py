"""Writing a file so that a failure leaves the old one whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from ncet_dsl.errors import ArgumentError, FormatError

FilePath: TypeAlias = str | os.PathLike[str]


def as_path(path: FilePath) -> Path:
    """`path` as a `Path`."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"expected a file's path, not {type(path).__name__}")
    return Path(path)


@contextmanager
def atomic_writer(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only once it is complete."""
    target = as_path(path).resolve()
    if target.exists() and not target.is_file():
        raise FormatError(f"cannot write {path}: it is not a regular file")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise FormatError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
