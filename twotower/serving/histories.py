"""A user's history from its three sources: the version, the updates since, and the request."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from twotower.event_types import EventTypes
from twotower.version.ids import Ids
from twotower.version.new_events import type_codes
from twotower.version.users import History


def history_of(events: pa.Table, items: Ids, types: EventTypes) -> History:
    """From one user's new events, less those whose item or type the version does not know."""
    rows, codes = items.rows(events["item_id"].to_pylist()), type_codes(events, types)
    times = events["time"].to_numpy()
    history = History(rows, times, types=codes if types else None)
    known = np.flatnonzero((rows >= 0) & (codes >= 0))
    return history.take(known[times[known].argsort(kind="stable")])


def followed_by(stored: History, later: History, types: EventTypes, at: int) -> History:
    """Both, in the order of time. An event of `later` that `stored` already has counts once.

    With times, that is an event of the same item, time and type. Events without times are taken to
    end at `at`, and the first of them to be known if they repeat the last stored ones.
    """
    if not len(later.rows):
        return stored
    if not len(stored.rows):
        return replace(stored, rows=later.rows, times=later.times, types=later.types)
    assert stored.times is not None
    known, given = (
        history.rows.astype(np.int64) << 8
        | (0 if later.types is None else types.or_heaviest(history.types, len(history.rows)))
        for history in (stored, later)
    )
    if later.times is None:
        later = later.take(np.arange(_overlap(known, given), len(given)))
        count = len(later.rows)
        times = max(at - count, int(stored.times[-1])) + np.arange(1, count + 1)
    else:
        recent = slice(stored.times.searchsorted(later.times.min()), None)
        is_new = ~np.isin(_pairs(later.times, given), _pairs(stored.times[recent], known[recent]))
        times, later = later.times[is_new], later.take(is_new)
    times = np.concatenate([stored.times, times])
    codes = np.concatenate([types.or_heaviest(h.types, len(h.rows)) for h in (stored, later)])
    rows = np.concatenate([stored.rows, later.rows])
    both = replace(stored, rows=rows, times=times, types=codes if types else None)
    return both.take(times.argsort(kind="stable"))


def _pairs(times: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Each pair as one value that can be compared."""
    return np.stack([times, events], axis=1).view("V16").ravel()


def _overlap(known: np.ndarray, given: np.ndarray) -> int:
    """The most events with which `given` starts and `known` ends: 2 for [1, 2, 3] and [3, 2, 4].

    A basket has no order, so the two runs are compared by the sums of their events' hashes.
    """
    most = min(len(known), len(given))
    ours, theirs = (_hashes(events[:most]).cumsum() for events in (known[::-1], given))
    return int(np.flatnonzero(np.append(True, ours == theirs))[-1])


def _hashes(values: np.ndarray) -> np.ndarray:
    mixed = (values.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> 32) * np.uint64(0xBF58476D1CE4E5B9)
