"""What else the users of some new events have taken, at night and since."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from twotower.arrays import concat_ranges
from twotower.event_types import is_disliked
from twotower.serving.version import Version
from twotower.updates.recent import WeightedEvents, later_alike

HISTORY = 16
"""How many of a user's events are read before an event, and after it."""


class Timelines(NamedTuple):
    """Some users' events end to end, each user's oldest first."""

    users: np.ndarray
    items: np.ndarray
    """Positions in `rows`."""
    times: np.ndarray
    types: np.ndarray
    chosen: np.ndarray
    """Where the events are that were asked about."""
    rows: np.ndarray
    """The distinct items, ascending."""

    def before(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the events before each chosen one, end to end, and how many each has."""
        first = self.users.searchsorted(self.users[self.chosen])
        lengths = np.minimum(self.chosen - first, HISTORY)
        return concat_ranges(self.chosen - lengths, lengths), lengths

    def after(self) -> tuple[np.ndarray, np.ndarray]:
        end = self.users.searchsorted(self.users[self.chosen], "right")
        lengths = np.minimum(end - self.chosen - 1, HISTORY)
        return concat_ranges(self.chosen + 1, lengths), lengths


def timelines(
    version: Version,
    events: WeightedEvents,
    chosen: np.ndarray,
    user_ids: pa.Array,
    rows: np.ndarray,
) -> Timelines:
    """Of the users of the chosen events, which are ascending positions. `rows` are the items'."""
    users = np.unique(events.users[chosen])
    theirs = np.flatnonzero(np.isin(events.users, users))
    new = events.take(theirs)
    stored = _stored_events(version, users, user_ids)
    columns = zip(stored, (new.users, rows[new.items], new.times, new.types), strict=True)
    owners, items, times, types = map(np.concatenate, columns)
    order = np.lexsort([times, owners])
    positions = order.argsort()[len(stored[0]) + theirs.searchsorted(chosen)]
    distinct, items = np.unique(items[order], return_inverse=True)
    return Timelines(owners[order], items, times[order], types[order], positions, distinct)


def _stored_events(version: Version, users: np.ndarray, user_ids: pa.Array) -> list[np.ndarray]:
    """The user, row, time and type of each one's last events, less the items that they dislike."""
    rows = version.users.ids.rows_of(user_ids.take(users))
    known = np.flatnonzero(rows >= 0)
    known = known[rows[known].argsort()]
    table = version.users.events_of(rows[known])
    owners, items, times, types = (column.to_numpy() for column in table.columns)
    weights = version.types.weights[types]
    kept = np.flatnonzero((weights > 0) & ~is_disliked(owners << 32 | items, weights))
    kept = kept[later_alike(owners[kept]) < HISTORY]
    owners = users[known[rows[known].searchsorted(owners[kept])]]
    return [owners, items[kept], times[kept], types[kept]]
