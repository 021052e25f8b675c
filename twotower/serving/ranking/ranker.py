"""The version's own second stage: LightGBM trees that put the retrieved items in a new order."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np

from twotower.errors import needs_extra
from twotower.index.exact import Hits, Vectors
from twotower.serving.ranking.features import RankerFeatures
from twotower.serving.ranking.scorer import by_scores
from twotower.version.activity import RecentEvents
from twotower.version.labels import Labels
from twotower.version.ranker import RankerRecord, read_ranker


class Ranker:
    def __init__(self, features: RankerFeatures, record: RankerRecord) -> None:
        with needs_extra("rank"):
            from lightgbm import Booster

        self._features, self.record = features, record
        self._trees = Booster(model_str=record.trees)

    def over(self, vectors: Vectors, categories: Mapping[str, Labels]) -> "Ranker":
        """The same trees, over the items as an update has left them."""
        ranker = copy(self)
        ranker._features = replace(self._features, vectors=vectors, categories=categories)
        return ranker

    def reorder(
        self,
        history: np.ndarray,
        user: np.ndarray,
        hits: Hits,
        candidates: int,
        bonuses: np.ndarray | None = None,
    ) -> Hits:
        """Rank the first `candidates` hits. The others follow in their order, with lower scores.

        The hits' scores hold their `bonuses`. The trees judge without them, and get them added.
        """
        if not len(history) or not len(hits.rows):  # it has learnt nothing about new users
            return hits
        head = Hits(hits.rows[:candidates], hits.scores[:candidates])
        bonus = 0 if bonuses is None else bonuses[:candidates]
        table = self._features.table(history, user, Hits(head.rows, head.scores - bonus))
        values = np.stack([table[name] for name in self.record.features], axis=1, dtype=np.float32)
        corrections = np.asarray(self._trees.predict(values, num_threads=1))
        scores = self.record.retrieval_weight * table["score"] + corrections + bonus
        tail = hits.scores[candidates:] - head.scores[-1] + scores.min()
        return by_scores(hits, np.concatenate([scores, tail]))


def open_ranker(version: Path, vectors: Vectors, categories: Mapping[str, Labels]) -> Ranker | None:
    if (record := read_ranker(version)) is None:
        return None
    return Ranker(
        RankerFeatures(vectors, RecentEvents(version), categories, record.windows), record
    )
