"""A sparse model as an MPS or LP file, written by HiGHS."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from ncet_dsl.errors import ArgumentError, ExactnessContractError, FormatError
from ncet_dsl.files import FilePath, as_path, atomic_writer
from ncet_dsl.lp.model import SparseModel
from ncet_dsl.lp.solvers.highs_instance import HighsInstance


def write_model(
    model: SparseModel,
    path: FilePath,
    columns: Sequence[str] = (),
    rows: Sequence[str] = (),
    *,
    maximize: bool = True,
) -> None:
    """Write the file whole or not at all, in the format that the suffix of `path` names.

    Args:
        model: A model without cones.
        path: A name that ends in `.mps` or `.lp`.
        columns: A name for each column, or none.
        rows: A name for each row, or none.
        maximize: False writes the same problem as a minimisation of the opposite objective.
    """
    path = as_path(path)
    suffix = path.suffix.lower()
    if suffix not in (".mps", ".lp"):
        raise ArgumentError(f"{path.name!r} must end in .mps or .lp, which chooses the format")
    if model.cones:
        raise FormatError(f"cannot write {path.name!r}: a {suffix} file cannot hold a 2-norm")
    highs = HighsInstance()
    if not highs.load(model):
        raise ExactnessContractError("HiGHS refused the model: a coefficient is 1e15 or more")
    if maximize:
        highs.restate_as_maximum(model)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"model{suffix}")
        if not highs.write(draft, columns, rows):
            raise FormatError(f"HiGHS could not write the model as {suffix}")
        with atomic_writer(path) as file:
            file.write(draft.read_bytes())
