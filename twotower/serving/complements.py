"""`goes_with`: from the given items to a search that puts their complements first."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twotower.arrays import find, pack
from twotower.event_types import EventTypes
from twotower.index.exact import Hits, Vectors
from twotower.index.lists import InvertedIndex
from twotower.index.search import Query, SearchBudget, search
from twotower.index.slots import Subset
from twotower.serving.basket_scores import (
    Weighted,
    complement_scores,
    highest,
    likeliest_causes,
    sum_by,
)
from twotower.serving.histories import followed_by
from twotower.serving.request import Reason
from twotower.serving.similarity import without_popularity
from twotower.version.baskets import Baskets, open_baskets
from twotower.version.ids import Ids
from twotower.version.users import History

MAX_GIVEN = 100  # of more items, the last ones are read
MAX_COMPLEMENTS = 500
FEW_BASKETS = 5  # an item with fewer also gets the complements of its stand-ins
STAND_INS, STAND_IN_WEIGHT = 10, 0.5
STAND_IN_LIKENESS = 0.8  # the least, as a share of the nearest one's
LEADERS = 10  # the best complements, whose like fills the rest of a list
# The rest of a list is scored by this times a cosine, on the towers' scale so that a boost means
# the same there. A complement's score is at least LOWEST_SCORE, and so it comes first.
FILL_SCALE, LOWEST_SCORE = 10.0, 11.0
SMALLEST_SHARE = 1e-6  # of the votes: scores above it are on a log scale, as the towers' are


class Completion(NamedTuple):
    """What a request searches with, in place of the user's vector and own items."""

    vector: np.ndarray
    scored: Hits


class Complements:
    def __init__(
        self, baskets: Baskets, index: InvertedIndex, budget: SearchBudget, types: EventTypes
    ) -> None:
        self._baskets, self._index, self._budget, self._types = baskets, index, budget, types

    def complete(self, rows: np.ndarray, history: History, vectors: Vectors) -> Completion | None:
        """None if the baskets say nothing of these rows, or of the items like them."""
        if not len(rows := np.unique(rows[-MAX_GIVEN:])):
            return None
        given, own = self._numbers(rows), self._own(history)
        found = complement_scores(self._baskets, given, len(rows), own)
        known = given[self._baskets.newest.lengths(given) >= FEW_BASKETS]
        if len(little_known := np.setdiff1d(rows, self._baskets.rows[known], assume_unique=True)):
            stand_ins = self._stand_ins(little_known, vectors)
            more = complement_scores(self._baskets, stand_ins, len(rows), own)
            weights = more.weights * STAND_IN_WEIGHT * len(little_known) / len(rows)
            found = sum_by(
                np.append(found.numbers, more.numbers), np.append(found.weights, weights)
            )
        if not len(found.numbers):
            return None
        best, leaders = highest(found, MAX_COMPLEMENTS), highest(found, LEADERS)
        scores = LOWEST_SCORE + np.log1p(best.weights / SMALLEST_SHARE)
        vector = leaders.weights @ without_popularity(vectors, self._baskets.rows[leaders.numbers])
        return Completion(
            (FILL_SCALE * vector / leaders.weights.sum()).astype(np.float32),
            Hits(self._baskets.rows[best.numbers], scores.astype(np.float32)),
        )

    def explain(
        self, found: np.ndarray, rows: np.ndarray, items: Ids, otherwise: list[Reason | None]
    ) -> list[Reason | None]:
        """For each row that was found, the one of the given `rows` that it shares baskets with."""
        given = self._numbers(np.unique(rows[-MAX_GIVEN:]))
        causes = likeliest_causes(self._baskets, given, find(self._baskets.rows, found))
        ids = iter(items.names(self._baskets.rows[causes[causes >= 0]]))
        return [
            Reason(next(ids), {}) if cause >= 0 else other
            for cause, other in zip(causes.tolist(), otherwise, strict=True)
        ]

    def _numbers(self, rows: np.ndarray) -> np.ndarray:
        """Of those rows that are in a basket."""
        numbers = find(self._baskets.rows, rows)
        return numbers[numbers >= 0]

    def _own(self, history: History) -> Weighted:
        """How often the user has had each item, counted in events of the heaviest type."""
        numbers, weights = find(self._baskets.rows, history.rows), self._types.weights
        weights = weights[self._types.or_heaviest(history.types, len(numbers))] / weights.max()
        counts = (numbers >= 0) & (weights > 0)
        return sum_by(numbers[counts], weights[counts])

    def _stand_ins(self, rows: np.ndarray, vectors: Vectors) -> np.ndarray:
        """The items most like these rows, of those that have enough baskets."""
        vector = without_popularity(vectors, rows).sum(axis=0, dtype=np.float32)
        [hits] = search(self._index, self._budget, [Query(vector, STAND_INS, self._well_known)])
        is_near = hits.scores >= STAND_IN_LIKENESS * hits.scores.max(initial=0)
        return self._numbers(np.sort(hits.rows[is_near]))

    @cached_property
    def _well_known(self) -> Subset:
        by_row = np.zeros(len(self._index.vectors) + 1, bool)  # the padding's -1 reads the last
        by_row[self._baskets.rows] = np.diff(self._baskets.newest.indptr) >= FEW_BASKETS
        return self._index.slots.subset(pack(by_row[self._index.slots.rows]))


def open_complements(
    version: Path, index: InvertedIndex, budget: SearchBudget, types: EventTypes
) -> Complements | None:
    baskets = open_baskets(version)
    return Complements(baskets, index, budget, types) if baskets else None


def ending_with(history: History, rows: np.ndarray, types: EventTypes, at: int) -> History:
    """With no complements to go by, the user tower says what follows the given rows."""
    if history.times is not None:
        return followed_by(history, History(rows), types, at)
    codes = history.types
    if codes is not None:
        codes = np.append(codes, types.or_heaviest(None, len(rows)))
    return replace(history, rows=np.append(history.rows, rows), types=codes)
