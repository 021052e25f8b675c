"""`explore`: some places of a list go to the best-fitting items that have few or no events."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from twotower.arrays import find, pack
from twotower.index.exact import Hits
from twotower.index.slots import Slots, Subset
from twotower.serving.ranking.diversity import concatenate
from twotower.version.users import Histories

FEW_EVENTS = 2


class RareItems:
    """A version's items with at most FEW_EVENTS events. They are counted on first use."""

    def __init__(self, users: Histories, slots: Slots, rows: int) -> None:
        self._users, self._slots, self._rows = users, slots, rows

    @cached_property
    def _by_row(self) -> np.ndarray:
        """The last entry stands for the rows that updates have added."""
        return self._users.event_counts(self._rows + 1) <= FEW_EVENTS

    @cached_property
    def _bits(self) -> np.ndarray:
        return pack(self._by_row[self._slots.rows] & (self._slots.rows >= 0))

    def contains(self, rows: np.ndarray, explored: np.ndarray) -> np.ndarray:
        """`explored` has the sorted rows that have had more than a few events since the night."""
        return self._by_row.take(rows, mode="clip") & (find(explored, rows) < 0)

    def among(self, within: Subset | None, beside: np.ndarray, explored: np.ndarray) -> Subset:
        return self._slots.narrowed(within, self._bits, self.contains(beside, explored))


def with_rare_items(
    hits: Hits,
    is_rare: np.ndarray,
    places: int,
    k: int,
    more: Callable[[np.ndarray, int], Hits],
) -> Hits:
    """A list with `places` rare items, if that many qualify. Those that it has already count.

    The others replace the last items that are not rare. `more(kept, n)` gives up to n of them that
    may stand beside the rows that are kept.
    """
    missing = min(places, k) - int(is_rare.sum())
    while missing > 0:
        common = np.flatnonzero(~is_rare)
        dropped = common[len(common) - max(0, len(is_rare) + missing - k) :]
        kept = Hits(*(np.delete(each, dropped) for each in hits))
        found = more(kept.rows, missing)
        if len(found.rows) == missing:
            # A ranker's scores are on another scale, and these items come last.
            lowest = kept.scores.min(initial=np.inf)
            return concatenate([kept, Hits(found.rows, np.minimum(found.scores, lowest))])
        missing = len(found.rows)
    return hits
