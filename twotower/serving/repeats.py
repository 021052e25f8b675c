"""Scores for a user's own items, on the scale of the index's scores. See `repeat_scorer`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from twotower.arrays import find
from twotower.event_types import EventTypes
from twotower.index.exact import Hits, Vectors, dot
from twotower.model.own_items import FlatHistories, OwnItems
from twotower.model.repeat_scorer import RepeatScorer, log_partition
from twotower.serving.user_vectors import UserVector
from twotower.version import files
from twotower.version.repeats import RepeatItems, read_repeat_items
from twotower.version.users import History

BATCH = 128  # histories whose features are computed together


class RepeatTerm:
    def __init__(
        self, network: RepeatScorer, items: RepeatItems, vectors: Vectors, types: EventTypes
    ) -> None:
        self._network, self._items, self._vectors, self._types = network, items, vectors, types
        self._sample = vectors.take(items.sample, axis=0)

    def over(self, vectors: Vectors) -> "RepeatTerm":
        """The same network, over the vectors as an update has left them."""
        return RepeatTerm(self._network, self._items, vectors, self._types)

    def own_hits(
        self, histories: Sequence[History], at: Sequence[int], users: Sequence[UserVector]
    ) -> list[Hits]:
        """Each history's distinct rows, ascending, with their scores. None may be empty."""
        batches = (slice(first, first + BATCH) for first in range(0, len(histories), BATCH))
        return [hits for b in batches for hits in self._batch(histories[b], at[b], users[b])]

    def _batch(
        self, histories: Sequence[History], at: Sequence[int], users: Sequence[UserVector]
    ) -> list[Hits]:
        own = OwnItems(flatten(histories, self._types), self._types)
        timed = np.array([history.times is not None for history in histories])
        others = _stored(self._items.counts, own.rows) - own.repeat_counts()
        popularity = _stored(self._items.popularity, own.rows)
        features = own.features(np.array(at, np.int64), timed, others, popularity)
        bounds = own.owners.searchsorted(np.arange(1, len(histories)))
        rows, log_odds = (np.split(a, bounds) for a in (own.rows, self._network.log_odds(features)))
        return list(map(self._on_index_scale, rows, log_odds, users))

    def _on_index_scale(self, rows: np.ndarray, log_odds: np.ndarray, user: UserVector) -> Hits:
        is_own = find(rows, self._items.sample) >= 0
        temperature = self._network.temperature
        logits = dot(self._sample, user.tower) / temperature
        scores = temperature * (log_odds + log_partition(logits, self._items.log_p, is_own))
        if user.dislikes is not None:  # they lower own items as they do any other
            scores += dot(self._vectors.take(rows, axis=0), user.dislikes)
        return Hits(rows, scores)


def _stored(figures: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Zeros for an item that an update has added."""
    return figures.take(rows, axis=0, mode="clip") * (rows < len(figures))[:, None]


def flatten(histories: Sequence[History], types: EventTypes) -> FlatHistories:
    return FlatHistories(
        owners=np.arange(len(histories)).repeat([len(history.rows) for history in histories]),
        rows=np.concatenate([history.rows for history in histories]),
        times=np.concatenate(
            [np.arange(len(h.rows)) if h.times is None else h.times for h in histories]
        ),
        types=np.concatenate([types.or_heaviest(h.types, len(h.rows)) for h in histories]),
    )


def open_repeat_term(version: Path, vectors: Vectors, types: EventTypes) -> RepeatTerm | None:
    if (network := RepeatScorer.load(version / files.TOWERS)) is None:
        return None
    return RepeatTerm(network, read_repeat_items(version), vectors, types)
