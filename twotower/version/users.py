"""users.arrow and histories.arrow: what a request by user id needs, in files that readers map.

They hold the `sequences` table again, without what only training reads, in the same order.
"""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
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
from twotower.version.ids import open_ids, write_ids

_no_rows = partial(np.empty, 0, np.int64)


@dataclass(frozen=True)
class History:
    """One user's events, oldest first, and what else is known of them."""

    rows: np.ndarray = field(default_factory=_no_rows)
    times: np.ndarray | None = None
    context: dict[InputColumn, Any] = field(default_factory=dict)
    listed_since: np.ndarray = field(default_factory=_no_rows)
    """Items that the user had before any catalogue listed them. They only count as seen."""
    types: np.ndarray | None = None
    """Each event's code in `EventTypes`. Without them, all events are of the heaviest type."""
    listed_since_types: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> "History":
        """Only some of the events."""
        times, types = (None if each is None else each[chosen] for each in (self.times, self.types))
        return replace(self, rows=self.rows[chosen], times=times, types=types)


def write_users(version: Path, sequences: Path, item_keys: np.ndarray) -> None:
    """Copy the sequences a batch at a time, so that the log's size does not matter."""
    keys, ids = read_column(sequences, "key").to_numpy(), read_column(sequences, "user_id")
    write_ids(version / files.USER_IDS, keys, ids)
    stored = read_schema(sequences)
    attributes = input_columns(stored.names, Role.CATEGORICAL, Role.NUMERIC)
    names = ["items", "times", *(column.stored for column in attributes)]
    has_types = "types" in stored.names
    names += ["types", "stray_types"] if has_types else []
    schema = pa.schema([("also", pa.list_(pa.int32())), *map(stored.field, names)])
    with pa.ipc.new_file(str(version / files.HISTORIES), schema) as writer:
        for batch in batches(sequences, ["strays", *names]):
            rows = find(item_keys, batch["strays"].flatten().to_numpy()).astype(np.int32)
            columns = [_listed_now(batch["strays"], rows, rows), *batch.select(names).columns]
            if has_types:
                codes = batch["stray_types"].flatten().to_numpy()
                columns[-1] = _listed_now(batch["strays"], codes, rows)
            writer.write_batch(pa.record_batch(columns, schema=schema))


def _listed_now(unmatched_keys: pa.ListArray, values: np.ndarray, rows: np.ndarray) -> pa.ListArray:
    """A value for each of a user's unmatched items that has a row in the catalogue by now."""
    users = unmatched_keys.value_parent_indices().to_numpy()[rows >= 0]
    offsets = users.searchsorted(np.arange(len(unmatched_keys) + 1))
    return pa.ListArray.from_arrays(offsets, values[rows >= 0])


class Histories:
    def __init__(self, version: Path) -> None:
        self.ids = open_ids(version / files.USER_IDS)
        self._batches = map_batches(version / files.HISTORIES)
        self._starts = [0, *accumulate(map(len, self._batches))]
        names = self._batches[0].schema.names if self._batches else []
        self._attributes, self._has_types = input_columns(names), "types" in names

    def __len__(self) -> int:
        return self._starts[-1]

    def find(self, user_id: str) -> History | None:
        [row] = self.ids.rows([user_id])
        return self.history(int(row)) if row >= 0 else None

    def batches(self) -> list[tuple[int, pa.RecordBatch]]:
        """The mapped batches, each after the row of its first user."""
        return list(zip(self._starts, self._batches, strict=False))

    def event_counts(self, rows: int) -> np.ndarray:
        """How many events each item has, by its row."""
        counts = np.zeros(rows, np.int32)
        for batch in self._batches:
            np.add.at(counts, batch["items"].flatten().to_numpy(), np.int32(1))
        return counts

    def events_of(self, users: np.ndarray) -> pa.Table:
        """The events of the users in these ascending rows: `user`, `row`, `time` and `code`."""
        tables = []
        for batch, first in zip(self._batches, self._starts, strict=False):
            chosen = users[slice(*users.searchsorted([first, first + len(batch)]))]
            items, times, *types = (
                batch[name].take(chosen - first)
                for name in ("items", "times", *["types"] * self._has_types)
            )
            owners = chosen[items.value_parent_indices().to_numpy()]
            codes = types[0].flatten() if types else np.zeros(len(owners), np.int8)
            columns = [owners, items.flatten().cast(pa.int64()), times.flatten(), codes]
            tables.append(pa.table(columns, ["user", "row", "time", "code"]))
        return pa.concat_tables(tables)

    def history(self, row: int) -> History:
        number = bisect_right(self._starts, row) - 1
        batch, position = self._batches[number], row - self._starts[number]

        def values(name: str) -> np.ndarray:
            return batch[name][position].values.to_numpy()

        return History(
            rows=values("items"),
            times=values("times"),
            context={each: batch[each.stored][position].as_py() for each in self._attributes},
            listed_since=values("also"),
            types=values("types") if self._has_types else None,
            listed_since_types=values("stray_types") if self._has_types else None,
        )
