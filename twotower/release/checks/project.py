"""The checks that two versions come from one project, whatever their configs say."""

import numpy as np
import pandas as pd

from twotower.columns import Role
from twotower.release.checks.evidence import MOST, Evidence, among, pairs
from twotower.version.sample import EventSample, ItemSample
from twotower.version.verdict import Check

NAME = "same project"
ADVICE = " If this is another project, give it a store of its own."


def same_project(new: Evidence, live: Evidence, same_rows: bool) -> Check:
    """Two shops may both number their users and items from 1, but they do not share events.

    Logs that rightly share none, since they hold other rows or other days, go by their ids. Ids
    and parts of events can agree by chance, so then the items must have kept their text as well.
    """
    start, end = max(new.start, live.start), min(new.end, live.end)
    ours, theirs = new.events.between(start, end), live.events.between(start, end)
    has_common_days = len(ours) and len(theirs)
    shares = {"events": _shared_events(ours, theirs)} if has_common_days else {}
    if not (has_common_days and same_rows):
        shares["items"] = _shared(
            new.items.beside(live.items).keys, live.items.beside(new.items).keys
        )
    if not has_common_days:
        users = new.events.beside(live.events).users, live.events.beside(new.events).users
        shares["users"] = _shared(*users)
    text = _unchanged(new.items.text, live.items.text)
    passed = max(shares.values()) >= MOST and (text >= MOST or _identical(ours, theirs) >= MOST)
    found = " and ".join(f"{share:.0%} of their {what}" for what, share in shares.items())
    if text < MOST:
        found += f", and {1 - text:.0%} of the item ids that they share have another text"
    advice = "" if passed else ADVICE
    return Check(
        name=NAME,
        passed=passed,
        message=f"This input and the live version's share {found}.{advice}",
    )


def same_catalog(new: ItemSample, live: ItemSample) -> Check:
    """For a re-embed, which has no events of its own: do the ids still name the same items?"""
    shared = [column for column in new.values if column in live.values]
    changed = [each for each in shared if _unchanged(new.values[each], live.values[each]) < MOST]
    names, count = sorted({each.name for each in changed}), len({each.name for each in shared})
    # New titles alone may be a translation, and new prices and stock alone a sale.
    has_other_text = any(each.role is Role.TEXT for each in changed)
    passed = not (has_other_text and len(names) > max(1, MOST * count))
    message = f"Columns that have changed for most items: {', '.join(names) or 'none'}."
    return Check(name=NAME, passed=passed, message=message + ("" if passed else ADVICE))


def _shared(one: np.ndarray, other: np.ndarray) -> float:
    """The share of the smaller set that is in both."""
    one, other = pd.unique(one), pd.unique(other)
    return int(among(one, other).sum()) / max(1, min(len(one), len(other)))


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


def _identical(new: EventSample, live: EventSample) -> float:
    """The share of events that agree in user, item and time."""
    samples = new.beside(live), live.beside(new)
    return _shared(*(pairs(pairs(each.users, each.items), each.times) for each in samples))


def _unchanged(values: pd.Series, earlier: pd.Series) -> float:
    """Of the items with a value in both, the share whose first value is the same."""
    now, before = values.groupby(level=0).first().align(earlier.groupby(level=0).first(), "inner")
    return float((now == before).mean()) if len(now) else 1
