"""Opening a file: what kind it is, and its text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Literal, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.store.folder import Folder
from twotower.tables.names import quote

Kind = Literal["parquet", "json", "csv"]
COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed, but its name does not end in .gz",
    b"Obj\x01": "an Avro file",
    b"ARROW1": "an Arrow file",
}
BLOCK = 1 << 23
"""How many characters are converted at a time."""


class WrongEncodingError(InputError):
    """A file's bytes are not text in the source's encoding."""


@contextmanager
def readable(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{path}: cannot be read: {error}\nCheck that the export finished and may be read."
        ) from error


def kind_of(path: str) -> Kind:
    with readable(path), _open(path) as stream:
        start = stream.read(256)
    for magic, what in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path}: this is {what}.\nSave it as Parquet, CSV or JSON Lines.")
    suffixes = set(PurePosixPath(path.lower()).suffixes[-2:])
    if start.startswith(b"PAR1\x15") or ".parquet" in suffixes:
        return "parquet"
    is_json = start.lstrip(b"\xef\xbb\xbf \t\r\n[").startswith(b'{"') or suffixes & JSON_SUFFIXES
    return "json" if is_json else "csv"


@contextmanager
def open_text(path: str, source: Source) -> Iterator[TextIO]:
    """The text with any line end as "\\n". Bad bytes wait for `to_utf8`, which knows the line."""
    try:
        with readable(path), _open(path) as stream:
            yield io.TextIOWrapper(stream, source.encoding, errors="surrogateescape")
    except UnicodeError as error:
        raise _wrong_encoding(path, str(error), source) from error


def read_block(stream: TextIO, size: int) -> str:
    """About `size` characters, in whole lines."""
    return (stream.read(size) + stream.readline()).removeprefix("\ufeff")


def to_utf8(text: str, path: str, first_line: int, source: Source) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        byte = f"found the byte 0x{ord(text[error.start]) & 0xFF:02X}"
        raise _wrong_encoding(f"{path}, line {line}", byte, source) from None


def numbered_lines(path: str, source: Source) -> Iterator[pa.Table]:
    """The lines that are not blank, as `text` and `line`."""
    line = 1
    with open_text(path, source) as stream:
        while block := read_block(stream, BLOCK):
            whole = pa.array([to_utf8(block, path, line, source)], pa.string())
            texts = pc.utf8_trim_whitespace(pc.split_pattern(whole, "\n").flatten())
            lines = pa.table({"text": texts, "line": line + np.arange(len(texts))})
            yield lines.filter(pc.not_equal(texts, ""))
            line += len(texts) - 1


def not_one_object(path: str, line: int, text: str) -> InputError:
    return InputError(
        f"{path}, line {line}: {quote(text)} is not one whole JSON object.\n"
        "JSON Lines has one object on each line: no array, commas or comments around them."
    )


def _open(path: str) -> pa.NativeFile:
    file, compression = Folder(path), COMPRESSION.get(PurePosixPath(path).suffix.lower())
    return file.filesystem.open_input_stream(file.path, compression=compression)


def _wrong_encoding(place: str, found: str, source: Source) -> InputError:
    return WrongEncodingError(
        f"{place}: the text is not {source.encoding} ({found}).\n"
        f'Set `encoding` in {source.section}: Windows programs often write "cp1252" or "utf-16".'
    )
