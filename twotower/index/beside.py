"""Item vectors that an update has added or replaced. They are searched beside the index."""

from typing import NamedTuple

import numpy as np

from twotower.arrays import find
from twotower.index.exact import NO_HITS, Hits, dot, top_positions

SPARSE_SHARE = 0.15  # below this share, fetching the items that pass beats scoring them all


class Beside(NamedTuple):
    stored: np.ndarray
    rows: np.ndarray
    """Ascending. A new item's row lies beyond the stored ones."""
    vectors: np.ndarray
    """One for each of `rows`."""

    def take(self, rows: np.ndarray, /, axis: int = 0) -> np.ndarray:
        """Any rows' vectors: the replacement where there is one, and else the stored one."""
        if not len(self.rows):
            return self.stored.take(rows, axis=0)
        taken, positions = self.stored.take(rows, axis=0, mode="clip"), find(self.rows, rows)
        taken[positions >= 0] = self.vectors[positions[positions >= 0]]
        return taken

    def shortlist(self, query: np.ndarray, passing: np.ndarray, k: int) -> Hits:
        """The top k in no order. `passing` has the ascending positions of those allowed."""
        if not len(passing):
            return NO_HITS
        if len(passing) < SPARSE_SHARE * len(self.rows):
            scores = dot(self.vectors.take(passing, axis=0), query)
        else:
            scores = dot(self.vectors, query)
            scores = scores if len(passing) == len(scores) else scores.take(passing)
        best = top_positions(scores, k)
        return Hits(self.rows[passing[best]], scores[best])
