"""Reading a text file, plain or gzipped, up to a limit."""

import gzip
import io
import json
import zlib

from ncet_dsl.errors import FormatError
from ncet_dsl.files import FilePath, as_path


def read_text(path: FilePath, max_bytes: int) -> str:
    """The Unicode text of a file, without a BOM and with `\\n` line ends."""
    source = as_path(path)
    try:
        with source.open("rb") as file:
            is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
            data = (gzip.GzipFile(fileobj=file) if is_gzip else file).read(max_bytes + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise FormatError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > max_bytes:
        raise FormatError(f"{path}: the text is over the limit of {max_bytes >> 20} MiB")
    # Other bytes do no harm in a comment, and elsewhere the reader refuses what replaces them.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()
    if "\0" in text:
        raise FormatError(f"{path}: this is not a text file")
    return text
