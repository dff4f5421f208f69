"""Loading a saved program, TorchScript module or pickled module."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from ncet_dsl.errors import FormatError


def load_model(path: Path, trusted: bool) -> Any:
    """What the file holds. Loading can run code, so the caller must trust it."""
    if not path.is_file():
        raise FormatError(f"there is no file {str(path)!r}")
    if not trusted:
        raise FormatError(
            f"loading {str(path)!r} can run code that is stored in it. Pass trusted=True if you "
            "trust its author, or ask for an ONNX file."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(name).name for name in archive.namelist()}
        if "archive_format" in members:
            with path.open("rb") as file:
                return torch.export.load(file)
        if "constants.pkl" in members:
            return torch.jit.load(path, map_location="cpu")
        return torch.load(path, map_location="cpu", weights_only=False)
    except Exception as error:
        raise FormatError(
            f"{str(path)!r} is damaged, or is no exported program, TorchScript module or pickled "
            f"module: {error}"
        ) from error
