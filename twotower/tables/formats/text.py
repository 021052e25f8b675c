"""Opening a file: its bytes, and its text in blocks of whole lines."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.store.folder import Folder
from twotower.tables.batch import Part
from twotower.tables.files import reachable
from twotower.tables.limits import ALWAYS_EXPANDED, MAX_EXPANSION, MAX_LENGTH

COMPRESSION = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
BLOCK = MAX_LENGTH
"""Characters read at a time. Only a block's last line can be longer than that."""


class Block(NamedTuple):
    line: int
    """The number of its first line."""
    text: str
    """Whole lines, each with its line end."""


class WrongEncodingError(InputError):
    """A file's bytes are not text in the source's encoding."""


def compression_of(path: str) -> str | None:
    return COMPRESSION.get(PurePosixPath(path).suffix.lower())


@contextmanager
def open_bytes(path: str) -> Iterator[tuple[pa.NativeFile, pa.NativeFile]]:
    """The decompressed bytes, and the file that they come from."""
    location = Folder(path)
    with reachable(path), location.filesystem.open_input_file(location.path) as file:
        yield pa.input_stream(file, compression_of(path)), file


def read_blocks(part: Part, source: Source, skip: int = 0) -> Iterator[Block]:
    """The part's text after `skip` lines, with "\\n" for any kind of line end."""
    path, line, length = part.path, part.first_line + skip, 0
    with open_bytes(path) as (data, file):
        if part.span:
            data = file.get_stream(part.span.start, len(part.span))
        # A bad byte is kept as a surrogate, and reported below, where its line is known.
        stream = io.TextIOWrapper(data, source.encoding, errors="surrogateescape")
        try:
            for _ in range(skip):
                stream.readline()
            while block := stream.read(BLOCK):
                block = (block + stream.readline(MAX_LENGTH + 1)).removesuffix("\n")
                length += len(block)
                _check_size(block, path, line, length, file.tell() if not part.span else length)
                block.encode()
                # Files that were joined each bring a byte order mark.
                yield Block(line, block.removeprefix("\ufeff").replace("\n\ufeff", "\n") + "\n")
                line += block.count("\n") + 1
        except UnicodeError as error:
            found = str(error)
            if isinstance(error, UnicodeEncodeError):
                line += block.count("\n", 0, error.start)
                found = f"found the byte 0x{ord(block[error.start]) & 0xFF:02X}"
            raise WrongEncodingError(
                f"{path}, line {line}: the text is not {source.encoding} ({found}).\n"
                f'Set `encoding` in {source.section}: Windows programs often write "cp1252" or '
                '"utf-16".'
            ) from None


def split_lines(block: str) -> pa.Array:
    return pc.split_pattern(pa.array([block[:-1]]), "\n").flatten()


def _check_size(block: str, path: str, line: int, expanded: int, stored: int) -> None:
    if len(block) - block.rfind("\n") - 1 > MAX_LENGTH:
        line += block.count("\n")
        raise InputError(
            f"{path}, line {line}: the line has more than {MAX_LENGTH:,} characters.\n"
            "Check that this is the right file, with one row on each line."
        )
    if expanded > max(ALWAYS_EXPANDED, MAX_EXPANSION * stored):
        raise InputError(
            f"{path}: it expands to over {MAX_EXPANSION} times its size, so it repeats itself as "
            "no table does.\nIf it is the right file, decompress it first."
        )
