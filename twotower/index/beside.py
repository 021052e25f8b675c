"""Item vectors that an update has added or replaced. They are searched beside the index."""

from typing import NamedTuple, Protocol

import numpy as np

from twotower.arrays import find
from twotower.index.exact import NO_HITS, Hits, dot, exact_top_k, not_in, top_positions

SPARSE_SHARE = 0.15  # below this share, fetching the items that pass beats scoring them all


class Vectors(Protocol):
    """float16 item vectors by row: a version's stored array, or `Beside`."""

    def take(self, rows: np.ndarray, /, axis: int) -> np.ndarray: ...


class Beside(NamedTuple):
    stored: np.ndarray
    rows: np.ndarray
    """Ascending. A new item's row lies beyond the stored ones."""
    vectors: np.ndarray
    """One for each of `rows`."""

    def take(self, rows: np.ndarray, /, axis: int = 0) -> np.ndarray:
        """Any rows' vectors: the replacement where there is one, and else the stored one."""
        taken, positions = self.stored.take(rows, axis=0, mode="clip"), find(self.rows, rows)
        taken[positions >= 0] = self.vectors[positions[positions >= 0]]
        return taken

    def top_k(self, query: np.ndarray, passing: np.ndarray, k: int, excluded: np.ndarray) -> Hits:
        """`passing` has the ascending positions, among `rows`, of those that may be returned."""
        if not (len(passing) and k):
            return NO_HITS
        if len(passing) < SPARSE_SHARE * len(self.rows):
            scores = dot(self.vectors.take(passing, axis=0), query)
        else:
            scores = dot(self.vectors, query)
            scores = scores if len(passing) == len(scores) else scores[passing]
        best = passing[top_positions(scores, k + len(excluded))]
        hits = exact_top_k(self.vectors, query, best[not_in(self.rows[best], excluded)], k)
        return Hits(self.rows[hits.rows], hits.scores)
