"""activity/: the log's newest events, by item and by user, for the ranker's features.

Events are numbered in the order of time, and periods are measured in events and not in days, so
that they mean the same on a quiet site and a busy one. `by_item` holds `item << 32 | number` for
each event, sorted, so a binary search finds an item's events before any moment. So does `by_user`.
Where types weigh differently, `weight_by_item` has the running sum of the weights in that order.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from twotower.arrays import concat_ranges, memory_map
from twotower.event_types import EventTypes
from twotower.version.files import ACTIVITY
from twotower.version.influence import counted
from twotower.version.sequences import read_sequences

MAX_EVENTS = 5_000_000
LOW_32_BITS = 2**32 - 1


def write_recent_events(version: Path, sequences: Path, types: EventTypes) -> None:
    kept = [np.empty((4, 0), np.int64)]
    for events in _events(sequences):
        kept.append(events)
        if sum(part.shape[1] for part in kept) > 2 * MAX_EVENTS:
            kept = [_newest(np.hstack(kept))]
    events = _newest(np.hstack(kept))
    times, users, items, codes = events[:, events[0].argsort(kind="stable")]
    numbers = np.arange(len(times))
    arrays = {
        "times": times,
        "users": users.astype(np.int32),
        "items": items.astype(np.int32),
        "by_user": np.sort(users << 32 | numbers),
        "by_item": np.sort(items << 32 | numbers),
    }
    if types and len(times):
        weights = types.weights[codes][arrays["by_item"] & LOW_32_BITS].astype(np.float64)
        arrays["weight_by_item"] = np.append(0, (weights / weights.mean()).cumsum())
    (version / ACTIVITY).mkdir()
    for name, array in arrays.items():
        np.save(version / ACTIVITY / f"{name}.npy", array)


def renumber_recent_events(old_version: Path, new_version: Path, rows: np.ndarray) -> None:
    """For a re-embed, whose ranker must see the events that it was fitted to.

    `rows` has each old row's new one. It ascends, so `by_item` stays sorted.
    """
    if not (old_version / ACTIVITY).exists():
        return
    folder = shutil.copytree(old_version / ACTIVITY, new_version / ACTIVITY)
    old = RecentEvents(old_version)
    by_item = rows[old.by_item >> 32].astype(np.int64) << 32 | old.by_item & LOW_32_BITS
    np.save(folder / "items.npy", rows[old.items])
    np.save(folder / "by_item.npy", by_item)


def _events(folder: Path) -> Iterator[np.ndarray]:
    """[4, events]: times, users, items and types, of the events that count.

    Held-out events would give the answers away, and one user's influence is bounded.
    """
    first_user = 0
    for sequences in read_sequences(folder):
        events = sequences.events()
        events = events.take(counted(events))
        yield np.stack([events.times, first_user + events.users, events.items, events.types])
        first_user += len(sequences)


def _newest(events: np.ndarray) -> np.ndarray:
    if events.shape[1] <= MAX_EVENTS:
        return events
    return events[:, np.sort(events[0].argpartition(-MAX_EVENTS)[-MAX_EVENTS:])]


class RecentEvents:
    def __init__(self, version: Path) -> None:
        self.times, self.users, self.items, self.by_user, self.by_item = (
            memory_map(version / ACTIVITY / f"{name}.npy")
            for name in ("times", "users", "items", "by_user", "by_item")
        )
        weights = version / ACTIVITY / "weight_by_item.npy"
        self._weight_by_item = memory_map(weights) if weights.exists() else None

    def __len__(self) -> int:
        return len(self.times)

    def before(self, time: int) -> int:
        """How many events came before this time."""
        return int(self.times.searchsorted(time))

    def counts(self, rows: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """[rows, ends]: how many of the events numbered below each end are on each item.

        An event counts by its weight, as a multiple of the mean weight.
        """
        positions = self.by_item.searchsorted(
            rows.astype(np.int64)[:, None] << 32 | np.append(0, ends)
        )
        sums = positions if self._weight_by_item is None else self._weight_by_item[positions]
        return sums[:, 1:] - sums[:, :1]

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
    return index[concat_ranges(stops - lengths, lengths)] & LOW_32_BITS, lengths
