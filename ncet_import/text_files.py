"""Reading a text file, plain or gzipped, up to a limit."""

import gzip
import io
import zlib

from ncet_dsl.errors import FormatError
from ncet_dsl.files import FilePath, as_path


def read_text(path: FilePath, max_bytes: int) -> str:
    """The UTF-8 text of a file, without a BOM and with `\\n` line ends."""
    source = as_path(path)
    try:
        with source.open("rb") as file:
            is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
            data = (gzip.GzipFile(fileobj=file) if is_gzip else file).read(max_bytes + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise FormatError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > max_bytes:
        raise FormatError(f"{path}: the text is over the limit of {max_bytes >> 20} MiB")
    if b"\0" in data:
        raise FormatError(f"{path}: this is not UTF-8 text. If it is UTF-16, save it as UTF-8.")
    # Other bytes do no harm in a comment, and elsewhere the reader refuses what replaces them.
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace").read()
