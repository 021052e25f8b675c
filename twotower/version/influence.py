"""The bound on what one user contributes to figures that all users share.

Popularity, the factorisation, the bestsellers and the ranker's counts use `counted`. Training and
its counts for log p_j read the events `within_limit`, and the towers predict a user's item only
once. The history that a request reads is not affected.
"""

import numpy as np

from twotower.event_types import is_disliked
from twotower.times import DAY
from twotower.version.sequences import FlatEvents

MAX_USER_EVENTS = 10_000


def is_readable(events: FlatEvents) -> np.ndarray:
    """The events that may be read as history: not held out, and not of an item that is disliked."""
    past = ~events.held_out
    return past & ~is_disliked(events.users << 32 | events.items, events.weights * past)


def within_limit(events: FlatEvents) -> np.ndarray:
    """Mark each user's newest MAX_USER_EVENTS events, of those that are readable."""
    usable = is_readable(events)
    ends = np.cumsum(np.bincount(events.users, usable))
    return usable & (ends[events.users] - np.cumsum(usable) < MAX_USER_EVENTS)


def counted(events: FlatEvents) -> np.ndarray:
    """Mark the events that count: of those within the limit, one for each user, item and day.

    One user's items [7, 7, 8, 7] on days [1, 1, 1, 2] give [T, F, T, T]. Of a day's events the
    heaviest counts, or else the first. An event of weight 0 never counts.
    """
    positions = np.flatnonzero(within_limit(events) & (events.weights > 0))
    times = events.times[positions]
    keys = np.stack([times // DAY, events.users[positions] << 32 | events.items[positions]])
    order = np.lexsort((-events.weights[positions], *keys))
    is_first = np.diff(keys[:, order], prepend=-1).any(0)
    marks = np.zeros(len(events.users), bool)
    marks[positions[order[is_first]]] = True
    return marks
