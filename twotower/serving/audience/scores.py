"""Each user's estimated share of an item's next events, from one pass over all events.

It is item-based collaborative filtering (Sarwar et al., 2001), with the item tower's cosines as the
likeness. A user's events are summed and not averaged, so the active rank higher, and scores compare
across users, which the towers' dot products do not. The constants were chosen on splits cut from
the visible events of three logs; see docs/audience.md.
"""

from typing import NamedTuple

import numpy as np

from twotower.event_types import EventTypes
from twotower.index.beside import Beside
from twotower.index.exact import dot
from twotower.serving.audience.events import AllEvents, EventBatch
from twotower.serving.similarity import without_popularity

SHARPNESS = 10  # an event on another item counts exp(SHARPNESS * cosine)
DECAY_TIME = 1 / 16  # of the events' median age. An event's worth is 1 / sqrt(1 + age / this).
UNWEIGHTED_SHARE = 0.1  # a type of weight 0 is still history, worth this much of the lightest


class ItemEvents(NamedTuple):
    """The events on the item itself."""

    users: np.ndarray
    times: np.ndarray
    types: np.ndarray
    worth: np.ndarray


def score_users(
    events: AllEvents, vectors: Beside, row: int, types: EventTypes, rules_out: np.ndarray
) -> np.ndarray:
    """By user: shares that add up to 1, and -inf for those whom a type in `rules_out` rules out."""
    likeness, by_type = _likeness(vectors, row), _type_worth(types)
    alike = np.zeros(len(events.users))
    found = [ItemEvents(*np.empty((4, 0), np.int64))]
    for batch in events.batches:
        worth = _time_worth(batch, events)
        if types:
            worth *= by_type.take(batch.types)
        own = np.flatnonzero(batch.rows == row)
        found.append(ItemEvents(batch.owners(own), batch.times[own], batch.types[own], worth[own]))
        worth *= likeness.take(batch.rows)
        alike[batch.users] += np.add.reduceat(worth, batch.starts)
    on_item = ItemEvents(*map(np.concatenate, zip(*found, strict=True)))

    repeats = _repeat_share(on_item)
    again = np.bincount(on_item.users, on_item.worth, len(alike))
    scores = repeats * _shares(again) + (1 - repeats) * _shares(alike)
    seen = [(on_item.users, on_item.types), *events.before_listing(row)]
    ruled_out = np.concatenate([users[rules_out[codes]] for users, codes in seen])
    scores[ruled_out] = 0
    scores = _shares(scores)
    scores[ruled_out] = -np.inf
    return scores


def _likeness(vectors: Beside, row: int) -> np.ndarray:
    """By row: what an event on that item says for this one. The item's own are counted apart."""
    query = SHARPNESS * without_popularity(vectors, np.array([row]))[0].astype(np.float32)
    logits = dot(vectors.stored, query)
    if len(vectors.rows):
        added = max(vectors.rows[-1] + 1 - len(logits), 0)
        logits = np.pad(logits, (0, added)) if added else logits
        logits[vectors.rows] = dot(vectors.vectors, query)
    logits[row] = -np.inf
    return np.exp(logits, out=logits)


def _time_worth(batch: EventBatch, events: AllEvents) -> np.ndarray:
    """Ages count back from the log's newest event, on a scale that is the log's own."""
    scale = np.float32(max(DECAY_TIME * events.median_age, 1))
    ages = (events.newest - batch.times).astype(np.float32)
    return np.sqrt(scale / (scale + ages))


def _type_worth(types: EventTypes) -> np.ndarray:
    """By code. A dislike's is negative, so it lowers the user for the items like its own."""
    lightest = types.weights[types.weights > 0].min()
    return np.where(types.weights == 0, UNWEIGHTED_SHARE * lightest, types.weights)


def _repeat_share(on_item: ItemEvents) -> float:
    """The chance that the item's next event comes from a user who has had it, by Laplace's rule.

    Users [4, 4, 9] at times [1, 5, 2] have one repeat in three events, and give (1 + 1) / (3 + 2).
    """
    order = np.lexsort([on_item.times, on_item.users])
    users, times = on_item.users[order], on_item.times[order]
    first_times = times[users.searchsorted(users)]
    return (int((times > first_times).sum()) + 1) / (len(times) + 2)


def _shares(values: np.ndarray) -> np.ndarray:
    """Dislikes can take a sum below 0, which counts as 0."""
    values = np.maximum(values, 0)
    return values / (values.sum() or 1)
