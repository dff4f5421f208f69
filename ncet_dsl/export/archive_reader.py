"""Loading a graph from an archive. Nothing in the file is ever run."""

import json
import zipfile
import zlib
from functools import cache
from math import prod
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict, TypeAdapter, ValidationError

from ncet_dsl import ops
from ncet_dsl.bounds import Bounds
from ncet_dsl.errors import FormatError, NCETError, UnsupportedOperatorError
from ncet_dsl.export import manifest
from ncet_dsl.export.archive_limits import check_elements
from ncet_dsl.files import FilePath, as_path
from ncet_dsl.ir.graph import Graph
from ncet_dsl.ir.node import Node
from ncet_dsl.ir.operator import Operator
from ncet_dsl.ir.parameters import ParameterStore
from ncet_dsl.options import Count, checked
from ncet_dsl.source import SourceLine

MAX_MANIFEST_BYTES = 64 << 20
MAX_MANIFEST_VALUES = 4_000_000
_LISTED_PROBLEMS = 1000
"""pydantic can only list all its problems at once, which for millions takes gigabytes."""
_MAX_INFLATION = 20
"""We write archives uncompressed; this leaves room for one that someone zipped again."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, RuntimeError, ValueError)


@checked
def load(path: FilePath, *, max_bytes: Count = 4 << 30, max_elements: Count = 1 << 25) -> Graph:
    """Read an archive that `save` wrote.

    Args:
        path: The archive.
        max_bytes: The most that its contents may take, unpacked.
        max_elements: The most elements of one input or computed value.

    Raises:
        FormatError: The file is damaged, too large, newer than this version, or not an archive.
    """
    file = as_path(path)
    try:
        with zipfile.ZipFile(file) as archive:
            _check_sizes(archive, file.stat().st_size, max_bytes)
            record = _manifest(archive)
            arrays = [_array(archive, *entry) for entry in enumerate(record.arrays)]
        return _graph(record, arrays, max_elements)
    except (FormatError, UnsupportedOperatorError) as error:
        raise type(error)(f"{path}: {error}") from None
    except OSError as error:
        raise FormatError(f"{path}: {error.strerror or error}") from None
    except ValidationError as error:
        raise FormatError(f"{path}: the manifest is damaged: {_problem(error)}") from None
    except (NCETError, OverflowError, *_DAMAGE) as error:
        raise FormatError(f"{path}: damaged, or not an ncet-dsl archive: {error}") from None


def _problem(error: ValidationError) -> str:
    if error.error_count() > _LISTED_PROBLEMS:
        return f"{error.error_count():,} entries are wrong"
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return f"{first['msg']} at {place:.200}" if place else first["msg"]


def _check_sizes(archive: zipfile.ZipFile, file_size: int, max_bytes: int) -> None:
    members = archive.infolist()
    unpacked = sum(member.file_size for member in members)
    if unpacked > max_bytes:
        raise FormatError(f"it holds {unpacked:,} bytes, over max_bytes={max_bytes:,}")
    if unpacked > _MAX_INFLATION * file_size + (16 << 20):
        raise FormatError(f"it inflates to {unpacked:,} bytes; store it uncompressed")
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise FormatError("it uses a compression other than deflate")


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(archive.getinfo(name).file_size)  # a bare read() inflates without limit


def _manifest(archive: zipfile.ZipFile) -> manifest.Manifest:
    if archive.getinfo("manifest.json").file_size > MAX_MANIFEST_BYTES:
        raise FormatError(f"its manifest is over the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    text = _member(archive, "manifest.json")
    if sum(map(text.count, (b",", b"[", b"{"))) > MAX_MANIFEST_VALUES:  # before any is built
        raise FormatError(f"its manifest is over the limit of {MAX_MANIFEST_VALUES:,} values")
    data = json.loads(text)
    if not isinstance(data, dict) or data.get("format") != manifest.FORMAT:
        raise FormatError("this is not an ncet-dsl archive")
    if data.get("version") != manifest.VERSION:
        raise FormatError(
            f"it has format version {data.get('version')!r:.20}, but this ncet-dsl reads version "
            f"{manifest.VERSION}. If the file is newer, upgrade ncet-dsl."
        )
    return manifest.Manifest.model_validate(data)


def _array(archive: zipfile.ZipFile, position: int, layout: manifest.ArrayRecord) -> NDArray[Any]:
    data = _member(archive, f"arrays/{position}")
    if len(data) != prod(layout.shape) * np.dtype(layout.dtype).itemsize:
        raise FormatError(f"array {position} has {len(data)} bytes, not shape {layout.shape}")
    if layout.dtype == "|b1" and data.translate(None, b"\0\1"):
        raise FormatError(f"array {position} is boolean, but has bytes other than 0 and 1")
    return np.ndarray(layout.shape, layout.dtype, data)


@cache
def _adapter(operator: type[Operator], attribute: str) -> tuple[Any, TypeAdapter[Any]]:
    hint = get_type_hints(operator)[attribute]
    return hint, TypeAdapter(
        hint, config=ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    )


def _element_type(hint: Any) -> Any:
    """The scalar type that an array annotation, optional or not, asks for."""
    if get_origin(hint) is np.dtype:
        return get_args(hint)[0]
    return next(filter(None, map(_element_type, get_args(hint))), None)


def _operator(record: manifest.NodeRecord, arrays: list[NDArray[Any]]) -> Operator:
    if record.operator not in ops.registry():
        raise UnsupportedOperatorError(
            f"the operator {record.operator!r} of {record.name!r} is unknown. Import the module "
            "that defines it first, or upgrade ncet-dsl."
        )
    operator = ops.registry()[record.operator]
    values = record.attributes | {name: arrays[k] for name, k in record.arrays.items()}
    for name, value in values.items():
        hint, adapter = _adapter(operator, name)
        values[name] = adapter.validate_python(value)
        wanted = _element_type(hint)
        if isinstance(value, np.ndarray) and isinstance(wanted, type) and wanted is not Any:
            values[name] = value.astype(wanted, casting="same_kind", copy=False)
    return operator(**values)


def _node(record: manifest.NodeRecord, arrays: list[NDArray[Any]]) -> Node:
    try:
        operator = _operator(record, arrays)
    except ValidationError as error:
        raise FormatError(
            f"node {record.name!r} has a wrong attribute: {_problem(error)}"
        ) from None
    except (TypeError, KeyError) as error:
        raise FormatError(f"node {record.name!r} has a wrong attribute: {error}") from None
    source = SourceLine(**record.source.model_dump()) if record.source else None
    operands, shape = tuple(record.operands), tuple(record.shape)
    return Node(record.name, operator, operands, shape, record.scope, source)


def _box(record: manifest.BoxRecord, arrays: list[NDArray[Any]]) -> Bounds:
    lower, upper = arrays[record.lower], arrays[record.upper]
    if lower.shape != upper.shape or not (lower <= upper).all():
        raise FormatError("the box that it was pruned for is damaged")
    return Bounds(lower, upper)


def _graph(record: manifest.Manifest, arrays: list[NDArray[Any]], max_elements: int) -> Graph:
    nodes = tuple(_node(node, arrays) for node in record.nodes)
    check_elements(nodes, max_elements, max((array.size for array in arrays), default=0))
    stored = record.parameters.items()
    return Graph(
        nodes=nodes,
        input_names=tuple(record.inputs),
        outputs=record.outputs,
        parameters=ParameterStore(
            {name: arrays[entry.array] for name, entry in stored},
            buffers=[name for name, entry in stored if entry.buffer],
            fixed=[name for name, entry in stored if entry.fixed],
        ),
        source_dtype=record.source_dtype,
        domain={name: _box(box, arrays) for name, box in record.domain.items()},
    )
