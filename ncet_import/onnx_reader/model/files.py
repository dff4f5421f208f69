"""Reading a model from its file, with its external data."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ncet_dsl.errors import ArgumentError, FormatError
from ncet_import.onnx_reader.model.limits import MAX_MODEL_BYTES, MAX_UNPACKED_BYTES

_GZIP = b"\x1f\x8b"
_CHUNK_BYTES = 2**24
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or a .ncet file",
    b"\x80": "a pickle",
    b"\x89HDF": "an HDF5 file, such as a Keras model",
    b"\x93NUMPY": "a NumPy array",
    b"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    b"<": "an HTML or XML page",
    b"\x00": "binary data of another kind",
    _GZIP: "compressed twice",
}


def read_model(source: object) -> onnx.ModelProto:
    """A private, self-contained copy of the model that `source` is or names."""
    if isinstance(source, onnx.ModelProto):
        model, folder, label = onnx.ModelProto(), None, "the model"
        model.CopyFrom(source)
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        model, folder, label = _parse(path), path.parent, str(path)
    else:
        raise ArgumentError(f"from_onnx takes a path or a ModelProto, not {type(source).__name__}")
    if not (model.graph.output and model.opset_import):
        raise FormatError(
            f"{label} has no outputs or no opset: it is truncated, or not an ONNX model"
        )
    room = MAX_MODEL_BYTES
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            room -= _embed(tensor, folder, room)
    return model


def _parse(path: Path) -> onnx.ModelProto:
    try:
        content = _content(path)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FormatError(f"{path} is a truncated or damaged gzip file: {error}") from None
    except OSError as error:
        raise FormatError(f"{path} cannot be read: {error.strerror}") from None
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        raise FormatError(f"{path} is truncated, damaged, or not an ONNX model") from None
    return model


def _content(path: Path) -> bytes:
    if not path.is_file():
        raise FormatError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise FormatError(f"{path} is past the limit of {MAX_MODEL_BYTES:,} bytes")
    with path.open("rb") as file:
        if file.peek().startswith(_GZIP):
            return _unpack(path)
        _refuse_foreign(file.peek(), path)
        return file.read()


def _unpack(path: Path) -> bytes:
    with gzip.open(path) as file:
        head = file.read(_CHUNK_BYTES)
        _refuse_foreign(head, path)
        if len(head) < _CHUNK_BYTES:
            return head
        # Measure first and keep nothing, so that a bomb costs no memory.
        while file.read(_CHUNK_BYTES):
            if file.tell() > MAX_UNPACKED_BYTES:
                raise FormatError(
                    f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes"
                )
        size = file.tell()
        file.seek(0)
        return file.read(size)


def _refuse_foreign(head: bytes, path: Path) -> None:
    if not head:
        raise FormatError(f"{path} is empty, not an ONNX model")
    for signature, kind in _FOREIGN.items():
        if head.startswith(signature):
            raise FormatError(f"{path} is not an ONNX model: it looks like {kind}")


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g.node)


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for body in (model.graph, *model.functions):
        for node in all_nodes(body.node):
            for attribute in node.attribute:
                yield attribute.t
                yield from attribute.g.initializer


def _embed(tensor: onnx.TensorProto, folder: Path | None, room: int) -> int:
    """Move a tensor's external data into it, and give the number of bytes."""
    what = f"the external data of tensor {tensor.name!r}"
    if folder is None:
        raise FormatError(f"{what} is not loaded: pass the model's path instead of a ModelProto")
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    try:
        path = (folder / location).resolve()
        inside = path.is_relative_to(folder.resolve())
        size = path.stat().st_size if inside and path.is_file() else None
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", (size or 0) - offset))
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise FormatError(f"{what} has an invalid location, offset or length: {error}") from None
    if not inside:
        raise FormatError(f"{what} is at {location!r}, outside the model's folder")
    if size is None:
        raise FormatError(f"{what} is missing: copy {location!r} next to the model")
    if min(offset, length) < 0 or offset + length > size:
        raise FormatError(f"{what} runs past the end of {location!r}, which may be truncated")
    if length > room:
        raise FormatError(f"{what} takes the model past the limit of {MAX_MODEL_BYTES:,} bytes")
    try:
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except OSError as error:
        raise FormatError(f"{what} cannot be read: {error.strerror}") from None
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    return length
