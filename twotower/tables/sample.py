"""The first rows of a source as text, without Spark."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.store.folder import Folder
from twotower.store.records import now
from twotower.tables.delimited import read_rows
from twotower.tables.files import list_files, newest_snapshot
from twotower.tables.header import find_header
from twotower.tables.names import plain
from twotower.tables.spelling import DATES, NUMBERS, spelling_of
from twotower.tables.text import kind_of, numbered_lines, readable

ROWS = 500_000
FILES = 100
LOOK = 1000
"""How many of a column's values, spread over the sample, are looked at one by one."""


@dataclass(frozen=True)
class Sample:
    columns: dict[str, pa.ChunkedArray]
    """Text, with null for a blank."""
    has_header: bool = True
    semicolons: bool = False

    def values(self, name: str) -> list[str]:
        present = self.columns[name].drop_null()
        step = -(-len(present) // LOOK) or 1
        return list(present[::step].to_pylist())

    def seen(self, name: str) -> Counter[str]:
        return Counter(map(spelling_of, self.values(name)))


def take_sample(source: Source, expected: Collection[str]) -> Sample:
    """The columns of a file with no header are called "0", "1" and so on."""
    paths = [file.path for file in list_files(source, newest_snapshot(source) or now())]
    has_header, semicolons = True, False
    if kind_of(paths[0]) == "csv":
        header = find_header(paths[0], source, expected)
        is_known = set(map(plain, header.names)) & set(map(plain, expected))
        is_data = set(map(spelling_of, header.names)) & {*NUMBERS, *DATES, "code"}
        has_header, semicolons = bool(is_known or not is_data), header.separator == ";"
        if not has_header:
            numbers = [str(i) for i in range(len(header.names))]
            source = source.model_copy(update={"columns": numbers, "separator": header.separator})
    tables: list[pa.Table] = []
    for table in (table for path in paths[:FILES] for table in _tables(path, source, expected)):
        tables.append(table)
        if sum(map(len, tables)) >= ROWS:
            break
    if not sum(map(len, tables)):
        raise InputError(f"{source.name}: there are no rows in it.\nCheck the export.")
    rows = pa.concat_tables(tables, promote_options="default")
    columns = {name: pc.utf8_trim_whitespace(rows[name]) for name in rows.column_names if name}
    blanked = {name: pc.if_else(pc.equal(c, ""), None, c) for name, c in columns.items()}
    return Sample(blanked, has_header, semicolons)


def _tables(path: str, source: Source, expected: Collection[str]) -> Iterator[pa.Table]:
    kind = kind_of(path)
    if kind == "csv":
        header = find_header(path, source, expected)
        for rows in read_rows(path, source, header):
            yield pa.table(dict(zip(header.names, rows.columns, strict=False)))
    elif kind == "json":
        yield _records(next(numbered_lines(path, source), None))
    else:
        file = Folder(path)
        with readable(path), pq.ParquetFile(file.path, filesystem=file.filesystem) as parquet:
            for batch in parquet.iter_batches():
                yield pa.table({name: _as_text(batch[name]) for name in batch.column_names})


def _records(lines: pa.Table | None) -> pa.Table:
    """One block of a file is enough. A broken line is left for the run to report."""
    records = []
    for line in lines["text"].to_pylist() if lines else ():
        with suppress(ValueError, AttributeError):
            records.append({key: _written(value) for key, value in json.loads(line).items()})
    keys = dict.fromkeys(key for record in records for key in record)
    return pa.Table.from_pylist(records, pa.schema([(key, pa.string()) for key in keys]))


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
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)
