"""The newest events since the night, weighted so that no one user decides what all are shown."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.event_types import EventTypes
from twotower.version.influence import counted
from twotower.version.new_events import type_codes
from twotower.version.sequences import FlatEvents

USER_EVENTS = 20
"""A user with more events than this shares the weight of this many among them."""


class WeightedEvents(NamedTuple):
    """Oldest first. Each array has one entry for each event."""

    users: np.ndarray
    """A position among the distinct user ids."""
    items: np.ndarray
    """A position among the distinct item ids."""
    times: np.ndarray
    types: np.ndarray
    weights: np.ndarray
    """Over 0, and about 1 for an event of a usual type."""

    def take(self, chosen: np.ndarray | slice) -> "WeightedEvents":
        return WeightedEvents(*(column[chosen] for column in self))


def that_count(
    events: pa.Table, user_ids: pa.Array, item_ids: pa.Array, types: EventTypes
) -> WeightedEvents:
    """Those on these items that `counted` admits: no repeats, dislikes or weights of 0."""
    users, items = (
        pc.index_in(events[name], ids).fill_null(-1).to_numpy().astype(np.int64)
        for name, ids in (("user_id", user_ids), ("item_id", item_ids))
    )
    times, codes = events["time"].to_numpy(), type_codes(events, types)
    none = np.zeros(len(events), bool)
    flat = FlatEvents(users, items, times, ~none, none, codes, types.weights[codes])
    flat = flat.take((items >= 0) & (codes >= 0))
    flat = flat.take(np.lexsort([flat.times, flat.users]))
    flat = flat.take(counted(flat))
    flat = flat.take(flat.times.argsort(kind="stable"))
    # Only the ratios of the types' weights count.
    weights = flat.weights.astype(np.float64) * len(flat.weights) / (flat.weights.sum() or 1)
    weights *= np.minimum(1, USER_EVENTS / np.bincount(flat.users)[flat.users])
    return WeightedEvents(flat.users, flat.items, flat.times, flat.types, weights)


def later_alike(values: np.ndarray) -> np.ndarray:
    """How many equal values follow each: [7, 8, 7, 7] gives [2, 0, 1, 0]."""
    order = values.argsort(kind="stable")
    ordered, later = values[order], np.empty(len(values), np.int64)
    later[order] = ordered.searchsorted(ordered, "right") - 1 - np.arange(len(values))
    return later
