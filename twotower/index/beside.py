"""Item vectors that an update has added or replaced. They are searched beside the index."""

from typing import NamedTuple

import numpy as np

from twotower.arrays import find
from twotower.index.exact import dot, top_positions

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

    def shortlist(self, query: np.ndarray, passing: np.ndarray, k: int) -> "Beside":
        """The top k, or a few more. `passing` has the ascending positions of those allowed."""
        if len(passing) < SPARSE_SHARE * len(self.rows):
            best = passing[top_positions(dot(self.vectors.take(passing, axis=0), query), k)]
        elif (failing := len(self.rows) - len(passing)) <= k:  # few enough to drop afterwards
            best = top_positions(dot(self.vectors, query), k + failing)
            best = best[find(passing, best) >= 0] if failing else best
        else:
            best = passing[top_positions(dot(self.vectors, query).take(passing), k)]
        return Beside(self.stored, self.rows[best], self.vectors.take(best, axis=0))
