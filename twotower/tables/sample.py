"""The first rows of a source as text, without Spark."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.store.folder import Folder
from twotower.tables.delimited import read_rows
from twotower.tables.files import list_files, newest_snapshot
from twotower.tables.header import Header, find_header, first_rows, split
from twotower.tables.names import matches, plain
from twotower.tables.partitions import partition_values
from twotower.tables.spelling import DATES, NUMBERS, spelling_of
from twotower.tables.text import kind_of, not_one_object, numbered_lines, readable
from twotower.times import now

ROWS = 500_000
FILES = 100
LOOK = 1000
"""How many of a column's values, spread over the sample, are looked at one by one."""


@dataclass(frozen=True)
class Sample:
    columns: dict[str, pa.ChunkedArray]
    """Text, with null for a blank."""
    unnamed: Sequence[str] = ()
    """What the columns of a file with no header are called for now."""
    folders: Collection[str] = ()
    """The columns that come from key=value folders."""
    unusable: Collection[str] = ()
    """The columns of a type that the run cannot use."""
    semicolons: bool = False

    def values(self, name: str) -> list[str]:
        present = self.columns[name].drop_null()
        step = -(-len(present) // LOOK) or 1
        return list(present[::step].to_pylist())

    def seen(self, name: str) -> Counter[str]:
        return Counter(map(spelling_of, self.values(name)))


def take_sample(source: Source, expected: Collection[str]) -> Sample:
    paths = [file.path for file in list_files(source, newest_snapshot(source) or now())]
    unnamed, semicolons = [], False
    if kind_of(paths[0]) == "csv":
        header = find_header(paths[0], source, expected)
        semicolons = header.separator == ";"
        if _is_data(header, first_rows(paths[0], source), expected):
            unnamed = [f"column_{i + 1}" for i in range(len(header.names))]
            source = source.model_copy(update={"columns": unnamed, "separator": header.separator})
    tables, folders, unusable = list[pa.Table](), set[str](), set[str]()
    for path, table in ((p, t) for p in paths[:FILES] for t in _tables(p, source, expected)):
        unusable |= {field.name for field in table.schema if not _is_usable(field.type)}
        cells = {name: _as_text(table[name]) for name in table.column_names}
        for key, value in partition_values(path).items():
            # A folder that the path spells out is the same for every row.
            if not matches(key, list(cells)) and f"/{key}={value}/" not in f"{source.path}/":
                cells[key] = pa.repeat(value, len(table))
                folders.add(key)
        tables.append(pa.table(cells))
        if sum(map(len, tables)) >= ROWS:
            break
    if not sum(map(len, tables)):
        raise InputError(f"{source.name}: there are no rows in it.\nCheck the export.")
    rows = pa.concat_tables(tables, promote_options="default")
    columns = {name: pc.utf8_trim_whitespace(rows[name]) for name in rows.column_names if name}
    blanked = {name: pc.if_else(pc.equal(c, ""), None, c) for name, c in columns.items()}
    return Sample(blanked, unnamed, folders, unusable, semicolons)


def _is_data(header: Header, texts: list[str], expected: Collection[str]) -> bool:
    """Whether the likeliest header is a row like the others. "Book" or "Time" may be a value."""
    names, rows = header.names, [split(text, header.separator) for text in texts]
    others = [row for row in rows if row[: len(names)] != names and len(row) >= len(names)]

    def is_value(at: int) -> bool:
        shape, *shapes = (re.sub(r"\d+", "0", row[at]) for row in (names, *others))
        return shape in shapes or spelling_of(names[at]) in {*NUMBERS, *DATES, "code"}

    values = {plain(name) for at, name in enumerate(names) if name and is_value(at)}
    known = set(map(plain, names)) & set(map(plain, expected)) - values
    if len(known) > 1 or any(name.endswith("id") for name in known):
        return False
    return bool(values) or (rows[0] in others and all(rows[0][: len(names)]))


def _tables(path: str, source: Source, expected: Collection[str]) -> Iterator[pa.RecordBatch]:
    kind = kind_of(path)
    if kind == "csv":
        header = find_header(path, source, expected)
        for rows in read_rows(path, source, header):
            yield from pa.table(dict(zip(header.names, rows.columns, strict=False))).to_batches()
    elif kind == "json":
        for lines in islice(numbered_lines(path, source), 1):  # Python is slow to parse more
            yield _records(path, lines)
    else:
        file = Folder(path)
        with readable(path), pq.ParquetFile(file.path, filesystem=file.filesystem) as parquet:
            yield from parquet.iter_batches()


def _records(path: str, lines: pa.Table) -> pa.RecordBatch:
    records = []
    for text, line in zip(*lines.to_pydict().values(), strict=True):
        try:
            records.append({key: _written(value) for key, value in json.loads(text).items()})
        except (ValueError, AttributeError):
            raise not_one_object(path, line, text) from None
    keys = dict.fromkeys(key for record in records for key in record)
    return pa.RecordBatch.from_pylist(records, pa.schema([(key, pa.string()) for key in keys]))


def _is_usable(kind: pa.DataType) -> bool:
    if hasattr(kind, "value_type"):  # lists and dictionaries
        return _is_usable(kind.value_type)
    others = pa.types.is_time, pa.types.is_duration, pa.types.is_float16, pa.types.is_nested
    return not any(is_other(kind) for is_other in others)


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))
    if pa.types.is_floating(column.type):  # Arrow would write a large id or time with an exponent
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.int64())
    with suppress(pa.ArrowException):
        return column.cast(pa.string())
    some = pa.array(map(_written, column[:100].to_pylist()), pa.string())  # lists and the like
    return pa.concat_arrays([some, pa.nulls(len(column) - len(some), pa.string())])


def _written(value: object) -> str | None:
    if isinstance(value, bytes):  # such as a picture: bytes that are text have been cast
        return None
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)
