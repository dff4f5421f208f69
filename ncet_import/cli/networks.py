"""Reading the network that a command names."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Literal

import ncet_dsl as nd
import ncet_import as ni

NETWORK_NAME = re.compile(r"\.(onnx(\.gz)?|ncet|pt2)$", re.IGNORECASE)
PROPERTY_NAME = re.compile(r"\.(vnnlib|smt2)(\.gz)?$", re.IGNORECASE)
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".pkl", ".safetensors", ".npz", ".h5", ".keras")


def read_network(path: Path, options: Namespace) -> nd.Graph:
    """An ONNX file, an archive or, if the user trusts it, an exported PyTorch program."""
    kind = network_format(path, options)
    if kind == "onnx":
        shapes = dict(options.input_shape)
        return ni.from_onnx(
            path, batch_axis=options.batch_axis, input_shapes=shapes, outputs=options.outputs
        )
    if options.outputs:
        raise nd.ArgumentError(f"--outputs applies only to ONNX files, which {path} is not")
    return nd.load(path) if kind == "archive" else ni.from_torch(path, trusted=True)


def network_format(path: Path, options: Namespace) -> Literal["onnx", "archive", "torch"]:
    """What kind of file this is. One that may not be loaded is refused."""
    try:
        with path.open("rb") as file:
            is_zip = file.read(2) == b"PK"
    except UnicodeEncodeError:
        raise nd.FormatError(f"{path}: this name needs a UTF-8 locale; set LC_ALL") from None
    suffix = path.suffix.lower()
    if suffix == ".pt2":
        if not options.trusted:
            raise nd.FormatError(
                f"{path}: loading a .pt2 file can run code. Add --trusted if you trust its source."
            )
        return "torch"
    if suffix in _CHECKPOINTS:
        raise nd.FormatError(
            f"{path}: a checkpoint is not a network. Export the model as .onnx or .pt2."
        )
    return "archive" if is_zip or suffix == ".ncet" else "onnx"


def refuse_overwriting(output: Path | None, *inputs: Path | None) -> None:
    """Refuse an output file that is one of the command's inputs."""
    for path in filter(None, inputs):
        if output is not None and output.exists() and path.exists() and output.samefile(path):
            raise nd.ArgumentError(f"{output} is also an input; choose another file to write")
