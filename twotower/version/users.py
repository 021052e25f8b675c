"""users.arrow and histories.arrow: what a request by user id needs, in files that readers map.

They hold the `sequences` table again, without what only training reads, in the same order.
"""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from twotower.arrays import find
from twotower.columns import InputColumn, Role, input_columns
from twotower.store.parts import batches, read_column, read_schema
from twotower.version import files
from twotower.version.arrow import map_batches
from twotower.version.ids import Ids, write_ids

_no_rows = partial(np.empty, 0, np.int64)


@dataclass(frozen=True)
class History:
    """One user's events, oldest first, and what else is known of them."""

    rows: np.ndarray = field(default_factory=_no_rows)
    times: np.ndarray | None = None
    context: dict[InputColumn, Any] = field(default_factory=dict)
    listed_since: np.ndarray = field(default_factory=_no_rows)
    """Items that the user had before any catalogue listed them. They only count as seen."""


def write_users(version: Path, sequences: Path, item_keys: np.ndarray) -> None:
    """Copy the sequences a batch at a time, so that the log's size does not matter."""
    keys, ids = read_column(sequences, "key").to_numpy(), read_column(sequences, "user_id")
    write_ids(version / files.USER_IDS, keys, ids)
    stored = read_schema(sequences)
    attributes = input_columns(stored.names, Role.CATEGORICAL, Role.NUMERIC)
    names = ["items", "times", *(column.stored for column in attributes)]
    schema = pa.schema([("also", pa.list_(pa.int32())), *map(stored.field, names)])
    with pa.ipc.new_file(str(version / files.HISTORIES), schema) as writer:
        for batch in batches(sequences, ["strays", *names]):
            columns = [_as_rows(batch["strays"], item_keys), *batch.select(names).columns]
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _as_rows(unmatched_keys: pa.ListArray, item_keys: np.ndarray) -> pa.ListArray:
    """Each user's unmatched items as rows, as far as the catalogue has them by now."""
    rows = find(item_keys, unmatched_keys.flatten().to_numpy()).astype(np.int32)
    users = unmatched_keys.value_parent_indices().to_numpy()[rows >= 0]
    offsets = users.searchsorted(np.arange(len(unmatched_keys) + 1))
    return pa.ListArray.from_arrays(offsets, rows[rows >= 0])


class Histories:
    def __init__(self, version: Path) -> None:
        self.ids = Ids(version / files.USER_IDS)
        self._batches = map_batches(version / files.HISTORIES)
        self._starts = [0, *accumulate(map(len, self._batches))]
        self._attributes = input_columns(self._batches[0].schema.names) if self._batches else []

    def __len__(self) -> int:
        return self._starts[-1]

    def find(self, user_id: str) -> History | None:
        [row] = self.ids.rows([user_id])
        return self.history(int(row)) if row >= 0 else None

    def history(self, row: int) -> History:
        number = bisect_right(self._starts, row) - 1
        cells = (column[row - self._starts[number]] for column in self._batches[number].columns)
        listed_since, items, times, *attributes = cells
        return History(
            items.values.to_numpy(),
            times.values.to_numpy(),
            {
                column: cell.as_py()
                for column, cell in zip(self._attributes, attributes, strict=True)
            },
            listed_since.values.to_numpy(),
        )
