"""Writes small tables and reads them as a run would."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from twotower.config.inputs import Catalog, Events, Users
from twotower.errors import InputError
from twotower.store.folder import Folder
from twotower.tables.files import list_files
from twotower.tables.read import read_catalog, read_events, read_users

AS_OF = datetime(2024, 6, 1, tzinfo=UTC)


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def micros(*parts):
    moment = utc(*parts)
    return int(moment.replace(microsecond=0).timestamp()) * 10**6 + moment.microsecond


def refusal(call, *args, **options):
    with pytest.raises(InputError) as caught:
        call(*args, **options)
    return str(caught.value)


def save(path, content):
    """Text or bytes as they are; a dict of columns as Parquet."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


class Reader:
    def __init__(self, spark, scratch):
        self.spark, self.scratch = spark, Folder(str(scratch))

    def events(self, path, **options):
        """Sorted tuples."""
        source = Events(path=str(path), **options)
        frame = read_events(self.spark, source, list_files(source, AS_OF), AS_OF, self.scratch)
        return sorted((tuple(row.values()) for row in self._rows(frame)), key=str)

    def catalog(self, path, **options):
        """Lists by column, in the order of the ids."""
        return self._columns(read_catalog, Catalog(path=str(path), **options))

    def users(self, path, **options):
        return self._columns(read_users, Users(path=str(path), **options))

    def _columns(self, read, source):
        frame = read(self.spark, source, list_files(source, AS_OF), self.scratch)
        self.types = dict(frame.dtypes)
        rows = sorted(self._rows(frame), key=lambda row: next(iter(row.values())))
        return {name: [row[name] for row in rows] for name in frame.columns}

    def _rows(self, frame):
        rows = frame.toArrow().to_pylist()
        self.spark.catalog.clearCache()
        return rows
