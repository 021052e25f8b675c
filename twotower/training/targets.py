"""How much each event counts as a target of the towers.

The towers learn what is new to a user, so only a user's first event on an item is a target. Later
ones are the repeat term's. The first weighs as much as the heaviest of them all, so that a view
which led to a purchase counts as a purchase.
"""

from typing import NamedTuple

import numpy as np

from twotower.version.sequences import FlatEvents


class Targets(NamedTuple):
    """Each array has an entry for each event."""

    weights: np.ndarray
    is_new: np.ndarray
    """Whether the event that the weight comes from is new to the towers of a warm start."""


def first_event_targets(events: FlatEvents) -> Targets:
    """One user's items [7, 8, 7] with weights [1, 3, 6] give weights [6, 3, 0]."""
    pairs = events.users << 32 | events.items
    order = np.argsort(pairs, kind="stable")
    starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
    weights, is_new = np.zeros(len(pairs), np.float32), events.is_new.copy()
    if len(pairs):
        first, in_order = order[starts], events.weights[order]
        weights[first] = np.maximum.reduceat(in_order, starts)
        is_heaviest = in_order == weights[first].repeat(np.diff(starts, append=len(pairs)))
        is_new[first] = ~np.logical_or.reduceat(is_heaviest & ~events.is_new[order], starts)
    return Targets(weights, is_new)
