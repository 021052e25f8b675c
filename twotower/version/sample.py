"""Samples of a version's users and items, read from the start of its two tables.

The tables are in the order of their keys, which are hashes of the ids. So their first rows are a
fair sample, and two versions' samples hold the same ids, up to the smaller of their last keys.
A small version is its own sample.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import InputColumn, Role, input_columns
from twotower.store.parts import batches
from twotower.tables.values import normalise_labels
from twotower.version import files
from twotower.version.catalog import CatalogTable
from twotower.version.sequences import read_sequences

SAMPLED_EVENTS = 500_000
SAMPLED_ITEMS = 10_000
BATCH_ROWS = 1024
LAST_KEY = 2**63 - 1


@dataclass(frozen=True)
class EventSample:
    """Every event of the users up to `last_key`. Users and items are given by their keys."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    """The event's code in `EventTypes`."""
    listed: np.ndarray
    """Whether the event's item is in the catalogue."""
    last_key: int = LAST_KEY

    def __len__(self) -> int:
        return len(self.times)

    @property
    def share(self) -> float:
        """Of all users."""
        return _share_up_to(self.last_key)

    def take(self, chosen: np.ndarray) -> "EventSample":
        columns = self.users, self.items, self.times, self.types, self.listed
        users, items, times, types, listed = (column[chosen] for column in columns)
        return EventSample(users, items, times, types, listed, self.last_key)

    def between(self, start: int, end: int) -> "EventSample":
        return self.take((start <= self.times) & (self.times < end))

    def beside(self, other: "EventSample") -> "EventSample":
        """Without the users that the other sample stops short of."""
        last_key = min(self.last_key, other.last_key)
        return replace(self.take(self.users <= last_key), last_key=last_key)

    def activity(self, unit: int) -> np.ndarray:
        """One entry for each user in each hour or day that they were active: its number, sorted.

        Counted so, neither a bot nor a log that was delivered twice adds to the traffic.
        """
        active = pd.DataFrame({"user": self.users, "period": self.times // unit}).drop_duplicates()
        return np.sort(active["period"].to_numpy())


@dataclass(frozen=True)
class ItemSample:
    """The listed items up to `last_key`."""

    keys: np.ndarray
    values: dict[InputColumn, pd.Series]
    """By the item's key. An empty cell has no entry, and a list has one for each element."""
    last_key: int = LAST_KEY

    @property
    def share(self) -> float:
        """Of all listed items."""
        return _share_up_to(self.last_key)

    @property
    def text(self) -> pd.Series:
        """The first text column. It is empty if there is none."""
        texts = (values for column, values in self.values.items() if column.role is Role.TEXT)
        return next(texts, pd.Series([], self.keys[:0], object))

    def only(self, keys: np.ndarray) -> "ItemSample":
        values = {column: each[each.index.isin(keys)] for column, each in self.values.items()}
        return ItemSample(keys, values, self.last_key)

    def beside(self, other: "ItemSample") -> "ItemSample":
        """Without the items that the other sample stops short of."""
        return self.only(self.keys[self.keys <= other.last_key])


def sample_events(version: Path) -> EventSample:
    parts, last_key = [], LAST_KEY
    for sequences in read_sequences(version / files.SEQUENCES, BATCH_ROWS):
        events = sequences.events()
        users = sequences.keys[events.users]
        parts.append(np.stack([users, events.items, events.times, events.types]))
        if sum(part.shape[1] for part in parts) >= SAMPLED_EVENTS:
            last_key = int(sequences.keys[-1])
            break
    users, rows, times, types = np.hstack(parts)
    catalog = CatalogTable(version / files.CATALOG)
    items, listed = catalog.keys()[rows], catalog.listed()[rows]
    return EventSample(users, items, times, types, listed, last_key)


def sample_items(version: Path) -> ItemSample:
    table = pa.Table.from_batches(list(_first_listed(version / files.CATALOG)))
    keys = table["key"].to_numpy()
    values = {
        column: _by_key(column, table[column.stored].combine_chunks(), keys)
        for column in input_columns(table.column_names)
    }
    return ItemSample(keys, values, int(keys[-1]) if len(keys) >= SAMPLED_ITEMS else LAST_KEY)


def _share_up_to(key: int) -> float:
    return (key + 2**63 + 1) / 2**64


def _first_listed(catalog: Path) -> Iterator[pa.RecordBatch]:
    count = 0
    for batch in batches(catalog, size=BATCH_ROWS):
        yield (listed := batch.filter(batch["listed"]))
        if (count := count + len(listed)) >= SAMPLED_ITEMS:
            return


def _by_key(column: InputColumn, cells: pa.Array, keys: np.ndarray) -> pd.Series:
    if pa.types.is_list(cells.type):
        cells, keys = cells.flatten(), keys[pc.list_parent_indices(cells).to_numpy()]
    if pa.types.is_string(cells.type):
        cells = normalise_labels(cells)  # which format 1 had not done
    filled = cells.is_valid().to_numpy(False)
    values = pd.Series(cells.drop_null().to_numpy(False), keys[filled]).dropna()
    # A vector's sum is enough to tell whether it is there, and whether all are the same.
    return values.groupby(level=0).sum() if column.role is Role.VECTOR else values
