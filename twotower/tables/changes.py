"""A file of changes: the catalogue's id, any of its other columns, and `listed`.

A blank cell changes nothing, so one file may restock some items and rename others. `[]` clears one.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import LISTED, ColumnType
from twotower.config.inputs import Catalog
from twotower.errors import InputError
from twotower.tables import values
from twotower.tables.batch import Batch, Part
from twotower.tables.catalog import AttributeReader
from twotower.tables.files import InputFile
from twotower.tables.formats import read_batches
from twotower.tables.inference import TableSchema
from twotower.tables.names import matches, missing, quote
from twotower.tables.reader import ReadStats

log = logging.getLogger("twotower")
CLEARED = "cleared "


class GivenCells(NamedTuple):
    """The cells of one column that a file gives, in the order of its rows."""

    column: str
    """LISTED, or an `InputColumn.stored`."""
    ids: pa.Array
    values: pa.Array


def read_changes(
    file: InputFile, catalog: Catalog, types: Mapping[str, ColumnType]
) -> list[GivenCells]:
    """`types` are those of the live version's filter columns."""
    source = catalog.model_copy(
        update={"path": file.path, "table": None, "separator": None, "columns": None}
    )
    known = list(dict.fromkeys([*AttributeReader(source).names, LISTED]))
    batches = read_batches(Part(file.path, file.size), source, known, every_column=True)
    if not (header := list({name: None for batch in batches for name in batch.header})):
        return []
    given = [name for name in known if matches(name, header)]
    if source.id not in given:
        raise missing(source.id, header, file.path, source)
    if len(given) == 1:
        raise InputError(
            f"{file.path}: it has no column to change. Its columns are: {_listed(header)}.\n"
            f"Beside {quote(source.id)}, give any of {_listed(known[1:])}."
        )
    if others := [name for name in header if name and not any(matches(n, [name]) for n in given)]:
        log.warning("%s: left out %s, which [catalog] does not name.", file.path, _listed(others))
    reader = _ChangeReader(source.with_only(given), types, LISTED in given)
    rows, _ = reader.rows_if_any([file])
    return [] if rows is None else reader.cells(rows)


def _listed(names: list[str]) -> str:
    return ", ".join(map(quote, names[:40]))


class _ChangeReader(AttributeReader):
    def __init__(self, source: Catalog, types: Mapping[str, ColumnType], has_listed: bool) -> None:
        super().__init__(source, types)
        # The catalogue may have a column of that name for something else, such as a date.
        is_taken = LISTED in self.names and self.types.get(LISTED) is not ColumnType.BOOLEAN
        self._has_listed = has_listed and not is_taken
        self.names = list(dict.fromkeys([*self.names, *[LISTED] * self._has_listed]))

    def schema(self, stats: ReadStats) -> TableSchema:
        """A few rows may not show the decimal mark, so 1.299 is in doubt, as with semicolons."""
        return super().schema(replace(stats, semicolons=True))

    def read(self, batch: Batch, schema: TableSchema) -> tuple[pa.Table, ReadStats]:
        cleared = {name: _is_cleared(batch.columns[name]) for _, name in self.columns}
        cells = {name: values.keep(batch.columns[name], ~mask) for name, mask in cleared.items()}
        rows, found = super().read(replace(batch, columns=batch.columns | cells), schema)
        for name, mask in cleared.items():
            rows = rows.append_column(CLEARED + name, pa.array(mask))
        if self._has_listed:
            listed = values.booleans(batch.columns[LISTED])
            if not found.first_bad:
                found.note_bad(batch, [(LISTED, listed)], np.ones(len(rows), bool))
            rows = rows.append_column(LISTED, listed.values)
        return rows, found

    def cells(self, rows: pa.Table) -> list[GivenCells]:
        is_given = {
            column.stored: pc.or_(rows[column.stored].is_valid(), rows[CLEARED + column.name])
            for column in self.columns
        }
        if self._has_listed:
            is_given[LISTED] = rows[LISTED].is_valid()
        return [
            GivenCells(name, *(rows[n].filter(given).combine_chunks() for n in (self.key, name)))
            for name, given in is_given.items()
        ]


def _is_cleared(cells: pa.Array) -> np.ndarray:
    if pa.types.is_list(cells.type):
        return values.to_mask(pc.equal(cells.value_lengths(), 0))
    if pa.types.is_string(cells.type):
        return values.to_mask(pc.equal(cells, "[]"))
    return np.zeros(len(cells), bool)
