"""The newest events of the log, by item and by user, as they stood at any moment.

An event's number is its place in time. Spans are measured in events and not in days, so that
they mean the same on a quiet site and a busy one, last year and last night.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from twotower.arrays import concat_ranges, memory_map
from twotower.store.parts import batches

ACTIVITY = "activity"
EVENTS = 5_000_000
LOW = 2**32 - 1


def write_activity(version: Path, sequences: Path) -> None:
    kept = [np.empty((3, 0), np.int64)]
    for events in _events(sequences):
        kept.append(events)
        if sum(part.shape[1] for part in kept) > 2 * EVENTS:
            kept = [_newest(np.hstack(kept))]
    events = _newest(np.hstack(kept))
    times, users, items = events[:, events[0].argsort(kind="stable")]
    numbers = np.arange(len(times))
    arrays = {
        "times": times,
        "users": users.astype(np.int32),
        "items": items.astype(np.int32),
        "by_user": np.sort(users << 32 | numbers),
        "by_item": np.sort(items << 32 | numbers),
    }
    (version / ACTIVITY).mkdir()
    for name, array in arrays.items():
        np.save(version / ACTIVITY / f"{name}.npy", array)


def _events(sequences: Path) -> Iterator[np.ndarray]:
    """[3, events]: times, users and items. Held-out events would give the answers away."""
    first = 0
    for batch in batches(sequences, ["times", "items", "held"]):
        times, items = (batch[name].flatten().to_numpy() for name in ("times", "items"))
        users = batch["items"].value_parent_indices().to_numpy()
        cuts = batch["items"].value_lengths().to_numpy().cumsum() - batch["held"].to_numpy()
        yield np.stack([times, first + users, items])[:, np.arange(len(items)) < cuts[users]]
        first += len(batch)


def _newest(events: np.ndarray) -> np.ndarray:
    if events.shape[1] <= EVENTS:
        return events
    return events[:, np.sort(events[0].argpartition(-EVENTS)[-EVENTS:])]


class Activity:
    def __init__(self, version: Path) -> None:
        self.times, self.users, self.items, self.by_user, self.by_item = (
            memory_map(version / ACTIVITY / f"{name}.npy")
            for name in ("times", "users", "items", "by_user", "by_item")
        )

    def __len__(self) -> int:
        return len(self.times)

    def before(self, time: int) -> int:
        """How many events came before this time."""
        return int(self.times.searchsorted(time))

    def counts(self, rows: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """[rows, ends]: each item's events among the log's first so many."""
        places = self.by_item.searchsorted(
            rows.astype(np.int64)[:, None] << 32 | np.append(0, ends)
        )
        return places[:, 1:] - places[:, :1]

    def of_items(self, rows: np.ndarray, end: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        return _latest(self.by_item, rows, end, most)

    def of_users(self, users: np.ndarray, end: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        return _latest(self.by_user, users, end, most)


def _latest(
    index: np.ndarray, keys: np.ndarray, end: int, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of each key's last events before `end`, and how many each key has."""
    keys = keys.astype(np.int64) << 32
    stops = index.searchsorted(keys | end)
    lengths = np.minimum(stops - index.searchsorted(keys), most)
    return index[concat_ranges(stops - lengths, lengths)] & LOW, lengths
