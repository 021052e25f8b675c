"""The `catalog` table: one row for each item, listed or not.

    row        int32    the item's position in this table, and so in the vectors and the index
    key        int64    the hash of item_id, by which the rows are sorted
    item_id    string
    listed     bool     false once the item has left the catalogue; it is then never returned
    left       double   when it left, in epoch seconds
    ROLE:NAME           each input column in each of its roles

`catalog_writer` writes it with Spark. Reading needs only Arrow.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa

from twotower.columns import InputColumn
from twotower.store.parts import parts, read_column


class CatalogTable:
    """Reads a column at a time, for the whole table may not fit in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keys(self) -> np.ndarray:
        return read_column(self._folder, "key").to_numpy()

    def ids(self) -> pa.ChunkedArray:
        return read_column(self._folder, "item_id")

    def listed(self) -> np.ndarray:
        return read_column(self._folder, "listed").to_numpy()

    def values(self, column: InputColumn) -> pa.ChunkedArray:
        return read_column(self._folder, column.stored)

    def values_at(self, column: InputColumn, rows: np.ndarray) -> list:
        """The values in some ascending rows. Only the parts that hold one are read."""
        values, first = [], 0
        for part in parts(self._folder):
            start, stop = np.searchsorted(rows, [first, first + part.metadata.num_rows])
            if start < stop:
                whole = part.read([column.stored])[column.stored]
                values += whole.take(rows[start:stop] - first).to_pylist()
            first += part.metadata.num_rows
        return values
