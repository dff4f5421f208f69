"""Telling whether an instance is still the one that a stored result is about."""

import hashlib
from contextlib import suppress
from pathlib import Path

from ncet_dsl.hashing import digest


def content_hash(path: Path) -> str:
    """The hash of a file. It is empty for one that cannot be read, whose reader then says why."""
    with suppress(OSError, ValueError):
        if path.name.lower().removesuffix(".gz").endswith(".onnx"):
            from ncet_import.onnx_reader.model.files import read_model

            # Retraining may change nothing but the external data, which this takes in.
            return hashlib.sha256(read_model(path).SerializeToString()).hexdigest()
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def fingerprint(*parts: object) -> str:
    """A short hash of plain values. Its letter keeps a spreadsheet from reading a number."""
    return "h" + digest(*parts)[:20]
