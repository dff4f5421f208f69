"""Reading checkpoint files. None of them may run code."""

import pickle
import warnings
import zipfile
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ncet_dsl.errors import FormatError, NCETError
from ncet_dsl.extras import require

MAX_CHECKPOINT_BYTES = 4 << 30
_MAX_INFLATION = 200
"""Above what even heavily pruned weights compress by."""
_SKIPPED = (
    "argparse.Namespace",
    "pathlib.PosixPath",
    "pathlib.WindowsPath",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray.scalar",
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray.scalar",
    "numpy._core.multiarray._reconstruct",
)
"""What training scripts often store beside the weights: their arguments, and NumPy metrics."""


def read_checkpoint(path: Path) -> Any:
    """The contents of a `.pt`, `.safetensors` or `.npz` file, told apart by their bytes."""
    try:
        with path.open("rb") as file:
            start = file.read(9)
        _check_size(path.stat().st_size)
        if start[8:] == b"{":
            return require("safetensors.torch", "safetensors").load_file(path)
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                _check_members(archive, path.stat().st_size)
                if all(name.endswith(".npy") for name in archive.namelist()):
                    return {name[:-4]: _read_npy(archive, name) for name in archive.namelist()}
                _check_checksums(archive)
        return _read_torch(path)
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
    except NCETError:
        raise
    except FileNotFoundError:
        raise FormatError(f"{path}: no such file") from None
    except Exception as error:  # the three readers raise many kinds on damaged bytes
        reason = str(error).partition("\n")[0][:200]
        raise FormatError(
            f"{path}: damaged, or not a .pt, .safetensors or .npz checkpoint: {reason}"
        ) from error


def _check_size(size: int) -> None:
    if size > MAX_CHECKPOINT_BYTES:
        raise FormatError(f"it holds {size:,} bytes, over the limit of {MAX_CHECKPOINT_BYTES:,}")


def _check_members(archive: zipfile.ZipFile, file_size: int) -> None:
    unpacked = sum(member.file_size for member in archive.infolist())
    _check_size(unpacked)
    if unpacked > _MAX_INFLATION * file_size + (64 << 20):
        raise FormatError(f"it inflates to {unpacked:,} bytes; save it uncompressed")
    if any(name.endswith("/constants.pkl") for name in archive.namelist()):
        raise FormatError("it is a TorchScript program, which can run code. Save its state_dict.")


def _read_npy(archive: zipfile.ZipFile, name: str) -> Any:
    formats = np.lib.format
    with archive.open(name) as member:
        is_first = formats.read_magic(member) == (1, 0)
        header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
        shape, _, dtype = header(member)
        if dtype.hasobject:
            raise FormatError(f"{name} holds pickled objects. Save with np.savez(path, **arrays).")
        if prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
            raise FormatError(f"{name} claims shape {shape}, which is more than it holds")
        member.seek(0)
        return formats.read_array(member, allow_pickle=False)


def _check_checksums(archive: zipfile.ZipFile) -> None:
    """torch does not, and would load damaged weights. It can be told to write zeros for them."""
    has_checksums = any(member.CRC for member in archive.infolist())
    if has_checksums and (name := archive.testzip()):
        raise FormatError(f"it is damaged: {name} does not match its checksum")


class _PickledObject:
    """Takes the place of an object that is not a tensor, and keeps nothing of it."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def _read_torch(path: Path) -> Any:
    import torch

    stand_ins: list[Any] = [(_PickledObject, name) for name in _SKIPPED]
    try:
        with warnings.catch_warnings(), torch.serialization.safe_globals(stand_ins):
            warnings.simplefilter("ignore")
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise FormatError(
            "it is damaged, or holds pickled objects besides weights, which could run code. "
            "Save module.state_dict() instead."
        ) from error
