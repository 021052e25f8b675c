"""The check that two versions come from one project, which no change of the config switches off."""

import numpy as np

from twotower.columns import Role
from twotower.release.checks.evidence import Evidence, pairs
from twotower.version.sample import EventSample, ItemSample
from twotower.version.verdict import Check

MOST = 0.5


def same_project(new: Evidence, live: Evidence, same_rows: bool) -> Check:
    """Two shops may both number their users and items from 1, but they do not share events.

    Logs that rightly share none, since they hold other rows or other days, go by their ids.
    """
    start, end = max(new.start, live.start), min(new.end, live.end)
    ours, theirs = new.events.between(start, end), live.events.between(start, end)
    has_common_days = len(ours) and len(theirs)
    shares = {"events": _shared_events(ours, theirs)} if has_common_days else {}
    if not (has_common_days and same_rows):
        shares["items"] = _shared_items(new.items, live.items)
    if not has_common_days:
        users = new.events.beside(live.events).users, live.events.beside(new.events).users
        shares["users"] = _shared(*users)
    passed = max(shares.values()) >= MOST
    found = " and ".join(f"{share:.0%} of their {what}" for what, share in shares.items())
    advice = "" if passed else " If this is another project, give it a store of its own."
    return Check(
        name="same project",
        passed=passed,
        message=f"This input and the live version's share {found}.{advice}",
    )


def _shared(one: np.ndarray, other: np.ndarray) -> float:
    """The share of the smaller set that is in both."""
    one, other = np.unique(one), np.unique(other)
    return len(np.intersect1d(one, other, assume_unique=True)) / max(1, min(len(one), len(other)))


def _shared_events(new: EventSample, live: EventSample) -> float:
    """An event is known by any two of its user, item and time, so the third may have changed."""
    ours, theirs = new.beside(live), live.beside(new)
    share = _shared(pairs(ours.users, ours.items), pairs(theirs.users, theirs.items))
    if share < MOST:
        share = max(
            share, _shared(pairs(ours.users, ours.times), pairs(theirs.users, theirs.times))
        )
    if share < MOST:
        # With other user ids, an event of one sample is in the other only by chance.
        by_chance = _shared(pairs(ours.items, ours.times), pairs(theirs.items, theirs.times))
        share = max(share, min(1, by_chance / ours.share))
    return share


def _shared_items(new: ItemSample, live: ItemSample) -> float:
    """An item is known by its id, and by its first column of text if both versions have one."""
    samples = new.beside(live), live.beside(new)
    share = _shared(*(sample.keys for sample in samples))
    ours, theirs = (
        next((values for column, values in each.values.items() if column.role is Role.TEXT), None)
        for each in samples
    )
    if ours is None or theirs is None:
        return share
    ours, theirs = ours.align(theirs, join="inner")
    return share * float((ours == theirs).mean()) if len(ours) else share
