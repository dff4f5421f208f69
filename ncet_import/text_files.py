"""Reading text files as people really save them."""

import codecs
import gzip
import zlib

from ncet_dsl.errors import FormatError
from ncet_dsl.files import FilePath, as_path

MAX_TEXT_BYTES = 128 << 20


def read_text(path: FilePath) -> str:
    """The text of a plain or gzipped file, without a BOM and with `\\n` line ends."""
    source = as_path(path)
    try:
        with source.open("rb") as file:
            is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
            data = (gzip.GzipFile(fileobj=file) if is_gzip else file).read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise FormatError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_TEXT_BYTES:
        raise FormatError(f"{path}: the text is over the limit of {MAX_TEXT_BYTES >> 20} MiB")
    text = _decoded(data)
    if "\0" in text:
        raise FormatError(f"{path}: this is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").rstrip("\x1a")


def _decoded(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8")
    except UnicodeDecodeError:  # what Windows programs write in Western locales
        return data.decode("cp1252", errors="replace")
