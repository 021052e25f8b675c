"""Writes small tables and reads them as a run would, but with no Spark."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from twotower.config.inputs import Catalog, Events, Users
from twotower.errors import InputError
from twotower.tables.catalog import AttributeReader
from twotower.tables.events import EventReader
from twotower.tables.files import list_files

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
    def events(self, path, **options):
        """Sorted tuples."""
        source = Events(path=str(path), **options)
        rows = EventReader(source, AS_OF).read_files(list_files(source, AS_OF))
        return sorted((tuple(row.values()) for row in rows.to_pylist()), key=str)

    def catalog(self, path, known_types=None, **options):
        """Lists by column, in the order of the ids."""
        return self._columns(Catalog(path=str(path), **options), known_types)

    def users(self, path, **options):
        return self._columns(Users(path=str(path), **options), None)

    def _columns(self, source, known_types):
        rows = AttributeReader(source, known_types).read_files(list_files(source, AS_OF))
        self.types = {field.name: str(field.type) for field in rows.schema}
        return rows.sort_by(rows.column_names[0]).to_pydict()
