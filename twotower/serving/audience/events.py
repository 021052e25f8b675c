"""Every user's events, as arrays: the version's mapped histories, and what updates have added."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from twotower.event_types import EventTypes
from twotower.version.ids import ExtendedIds, Ids
from twotower.version.new_events import type_codes

if TYPE_CHECKING:
    from twotower.serving.version import Version

TIME_SAMPLE = 100_000


class EventBatch(NamedTuple):
    """Some users' events, with each user's together.

    `users` [4, 9] and `starts` [0, 3] give user 4 the first three events, and user 9 the rest.
    """

    users: np.ndarray
    """Distinct rows of `AllEvents.users`. Each has an event here."""
    starts: np.ndarray
    rows: np.ndarray
    """Each event's item."""
    times: np.ndarray
    types: np.ndarray

    def owners(self, events: np.ndarray) -> np.ndarray:
        """The users of the events at these positions."""
        return self.users[self.starts.searchsorted(events, "right") - 1]


class AllEvents:
    """A stored batch is a view of the mapped file. Only an update's events are copied."""

    def __init__(self, version: "Version") -> None:
        self._stored, self._types = version.users.batches(), version.types
        self.users: Ids = version.users.ids
        self.batches = [_stored_batch(*each, self._types) for each in self._stored]
        if version.new_events:
            events = version.new_events.all()
            self.users = ExtendedIds(self.users, events["user_id"].unique())
            self.batches.append(_new_batch(events, self.users, version.items, self._types))
        self.batches = [batch for batch in self.batches if len(batch.rows)]
        self.newest = max((int(batch.times.max()) for batch in self.batches), default=0)
        self.median_age = self.newest - self._median_time()

    def _median_time(self) -> float:
        step = sum(len(batch.times) for batch in self.batches) // TIME_SAMPLE + 1
        sample = [batch.times[::step] for batch in self.batches]
        return float(np.median(np.concatenate(sample))) if sample else 0

    def before_listing(self, row: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The users and types of the events that an item had before any catalogue listed it."""
        for first, batch in self._stored:
            if len(found := np.flatnonzero(batch["also"].flatten().to_numpy() == row)):
                users = first + batch["also"].value_parent_indices().to_numpy()[found]
                yield users, _codes(batch, "also", "stray_types", self._types)[found]


def _stored_batch(first_user: int, batch: pa.RecordBatch, types: EventTypes) -> EventBatch:
    offsets = batch["items"].offsets.to_numpy()
    users = np.flatnonzero(np.diff(offsets))
    rows, times = (batch[name].flatten().to_numpy() for name in ("items", "times"))
    codes = _codes(batch, "items", "types", types)
    return EventBatch(first_user + users, offsets[users] - offsets[0], rows, times, codes)


def _codes(batch: pa.RecordBatch, items: str, name: str, types: EventTypes) -> np.ndarray:
    """The types of the events in the column `items`, which only a log with types stores."""
    codes = batch[name].flatten().to_numpy() if name in batch.schema.names else None
    return types.or_heaviest(codes, len(batch[items].flatten()))


def _new_batch(events: pa.Table, users: Ids, items: Ids, types: EventTypes) -> EventBatch:
    """Without the events whose item or type the version does not know."""
    owners, rows = users.rows_of(events["user_id"]), items.rows_of(events["item_id"])
    codes = type_codes(events, types)
    known = np.flatnonzero((rows >= 0) & (codes >= 0))
    known = known[owners[known].argsort(kind="stable")]
    distinct, starts = np.unique(owners[known], return_index=True)
    return EventBatch(distinct, starts, rows[known], events["time"].to_numpy()[known], codes[known])
