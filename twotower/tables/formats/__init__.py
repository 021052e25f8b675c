"""Parquet, delimited text and JSON Lines, each as batches of the cells that it stores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from types import ModuleType

import pyarrow as pa

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Batch, Part
from twotower.tables.files import InputFile
from twotower.tables.formats import delimited, jsonl, parquet
from twotower.tables.formats.text import open_bytes
from twotower.tables.names import matches, partition_values

PART_BYTES = 32 << 20
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or zip archive",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x1f\x8b": "compressed, but its name does not end in .gz",
    b"Obj\x01": "an Avro file",
    b"ARROW1": "an Arrow file",
}


def format_of(path: str) -> ModuleType:
    """The module that reads this file."""
    with open_bytes(path) as (stream, _):
        start = stream.read(256)
    for magic, what in OTHER_FORMATS.items():
        if start.startswith(magic):
            raise InputError(f"{path}: this is {what}.\nSave it as Parquet, CSV or JSON Lines.")
    suffixes = set(PurePosixPath(path.lower()).suffixes[-2:])
    if start.startswith(b"PAR1\x15") or ".parquet" in suffixes:
        return parquet
    is_json = start.lstrip(b"\xef\xbb\xbf \t\r\n[").startswith(b'{"') or suffixes & JSON_SUFFIXES
    return jsonl if is_json else delimited


def split_file(file: InputFile, source: Source) -> list[Part]:
    """Parts of about PART_BYTES. Delimited text stays whole: a line may start inside a value."""
    whole = Part(file.path, file.size)
    if file.size <= PART_BYTES or (file_format := format_of(file.path)) is delimited:
        return [whole]
    return list(file_format.split(whole, source, PART_BYTES))


def read_batches(
    part: Part, source: Source, names: Sequence[str], every_column: bool = False
) -> Iterator[Batch]:
    """The named columns. With `every_column`, the names only help to find the header.

    A key=value folder is a column, unless the file has one of that name.
    """
    folders = {} if part.copy_of else partition_values(part.path)
    for batch in format_of(part.path).read(part, source, names, every_column):
        columns, size = dict(batch.columns), len(batch.lines)
        for name in folders if every_column else names:
            if not matches(name, batch.header):
                values = [list(folders.values())[i] for i in matches(name, list(folders))]
                columns[name] = pa.repeat(values[0], size) if values else pa.nulls(size)
        yield replace(batch, columns=columns, header=[*batch.header, *folders])
