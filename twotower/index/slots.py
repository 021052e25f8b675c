"""Items in the order of the index's lists, so that a filter's bits for one list lie together.

Each list is padded to whole words of 64 slots. A set of items is then one bit a slot, and
counting it by list, or reading it for the lists that a query visits, touches few words.
"""

from typing import NamedTuple

import numpy as np

from twotower.arrays import WORD, concat_ranges, unpack


class Subset(NamedTuple):
    """The items that a search may return."""

    bits: np.ndarray
    """uint64, a bit for each slot."""
    counts: np.ndarray
    """How many lie in each list."""
    size: int


class Slots:
    def __init__(self, rows: np.ndarray, sizes: np.ndarray) -> None:
        self.rows = rows
        """Each slot's row; -1 in the padding."""
        self.sizes = sizes
        self.lengths = -(-sizes // WORD)
        self.bounds = np.concatenate([[0], self.lengths.cumsum()])
        """Each list's first word."""

    @classmethod
    def of(cls, rows: np.ndarray, sizes: np.ndarray) -> "Slots":
        """Lay out rows that are already in the lists' order."""
        slots = cls(rows, sizes)
        slots.rows = np.full(slots.bounds[-1] * WORD, -1, np.int32)
        slots.rows[concat_ranges(slots.bounds[:-1] * WORD, sizes)] = rows
        return slots

    def subset(self, bits: np.ndarray) -> Subset:
        counts, filled = np.zeros(len(self.sizes), np.int64), self.sizes > 0
        counts[filled] = np.add.reduceat(np.bitwise_count(bits), self.bounds[:-1][filled], 0, int)
        return Subset(bits, counts, int(counts.sum()))

    def words(self, lists: np.ndarray) -> np.ndarray:
        return concat_ranges(self.bounds[lists], self.lengths[lists])

    def rows_at(self, words: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The rows at some places among these words' slots."""
        return self.rows[words[places >> 6] << 6 | places & 63]

    def members(self, subset: Subset, words: np.ndarray) -> np.ndarray:
        """The subset's rows within some words, in their order."""
        words = words[subset.bits[words] != 0]
        return self.rows_at(words, np.flatnonzero(unpack(subset.bits[words])))
