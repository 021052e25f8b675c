"""Scores for a user's own items, on the scale of the index's scores. `model.repeats` says how."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from twotower.arrays import find
from twotower.event_types import EventTypes
from twotower.index.exact import Hits, dot
from twotower.model.own_items import FlatHistories, OwnItems
from twotower.model.repeats import RepeatNetwork, TowerScores, log_partition
from twotower.serving.user_vectors import UserVector
from twotower.version import files
from twotower.version.repeats import RepeatItems, read_repeat_items
from twotower.version.users import History

BATCH = 128  # histories whose features are computed together


class RepeatTerm:
    def __init__(
        self, network: RepeatNetwork, items: RepeatItems, vectors: np.ndarray, types: EventTypes
    ) -> None:
        self._network, self._items, self._vectors, self._types = network, items, vectors, types
        self._sample = vectors.take(items.sample, axis=0)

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
        others = self._items.counts[own.rows] - own.repeat_counts()
        bounds = own.owners.searchsorted(np.arange(1, len(histories)))
        rows = np.split(own.rows, bounds)
        each, shifts = zip(*map(self._tower_scores, rows, users), strict=True)
        towers = TowerScores(*map(np.concatenate, zip(*each, strict=True)))
        features = own.features(np.array(at, np.int64), timed, others) | towers.features()
        scores = self._network.log_odds(features) + towers.log_z + np.concatenate(shifts)
        return list(map(Hits, rows, np.split(scores.astype(np.float32), bounds)))

    def _tower_scores(self, rows: np.ndarray, user: UserVector) -> tuple[TowerScores, np.ndarray]:
        """Also by how much the user's dislikes lower each score."""
        vectors, is_own = self._vectors.take(rows, axis=0), find(rows, self._items.sample) >= 0
        log_z = log_partition(dot(self._sample, user.tower)[None], self._items.log_p, is_own[None])
        popularity = vectors[:, -1].astype(np.float32)
        shifts = np.zeros(len(rows)) if user.dislikes is None else dot(vectors, user.dislikes)
        return TowerScores(dot(vectors, user.tower), log_z.repeat(len(rows)), popularity), shifts


def flatten(histories: Sequence[History], types: EventTypes) -> FlatHistories:
    return FlatHistories(
        owners=np.arange(len(histories)).repeat([len(history.rows) for history in histories]),
        rows=np.concatenate([history.rows for history in histories]),
        times=np.concatenate(
            [np.arange(len(h.rows)) if h.times is None else h.times for h in histories]
        ),
        types=np.concatenate([types.or_heaviest(h.types, len(h.rows)) for h in histories]),
    )


def open_repeat_term(version: Path, vectors: np.ndarray, types: EventTypes) -> RepeatTerm | None:
    if (network := RepeatNetwork.load(version / files.TOWERS)) is None:
        return None
    return RepeatTerm(network, read_repeat_items(version), vectors, types)
