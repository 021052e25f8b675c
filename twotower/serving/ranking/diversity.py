"""Choosing k of the candidates so that they are not all alike: caps by value, and MMR."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from twotower.arrays import pack
from twotower.index.exact import Hits, dot
from twotower.index.search import Query
from twotower.index.slots import Slots, Subset
from twotower.version.labels import Labels

DEPTH_GROWTH = 8
MAX_SEARCH_DEPTH = 20_000  # past this depth, one pass over the catalogue beats searching further


@dataclass
class Cap:
    """At most `most` items for each value of a column. An item counts for all of its values."""

    labels: Labels
    most: int
    taken: Counter[int] = field(default_factory=Counter)

    @property
    def full(self) -> list[int]:
        return [code for code, count in self.taken.items() if count >= self.most]

    def after(self, rows: np.ndarray) -> "Cap":
        """This cap, with only these items taken."""
        return Cap(self.labels, self.most, Counter(self.labels.of(rows).codes.tolist()))


def select(
    hits: Hits, k: int, caps: Sequence[Cap], diversity: float = 0, vectors: np.ndarray | None = None
) -> Hits:
    """Take the best item that the caps allow, up to k times.

    With the hits' unit `vectors`, best is by maximal marginal relevance (Carbonell and Goldstein
    1998): the score, scaled to 0..1 over the hits, against the cosine to the nearest item taken.
    """
    if not len(hits.rows):
        return hits
    scores = hits.scores.astype(np.float64)
    gains = (1 - diversity) * (scores - scores.min()) / (np.ptp(scores) or 1)
    labelled = [(cap, *cap.labels.of(hits.rows)) for cap in caps]
    for cap, positions, codes in labelled:
        gains[positions[np.isin(codes, cap.full)]] = -np.inf
    nearest = np.full(len(gains), -1.0)
    chosen: list[int] = []
    while len(chosen) < k:
        best = int((gains if vectors is None else gains - diversity * nearest).argmax())
        if gains[best] == -np.inf:
            break
        chosen.append(best)
        gains[best] = -np.inf
        for cap, positions, codes in labelled:
            for code in codes[slice(*positions.searchsorted([best, best + 1]))].tolist():
                cap.taken[code] += 1
                if cap.taken[code] == cap.most:
                    gains[positions[codes == code]] = -np.inf
        if vectors is not None:
            np.maximum(nearest, dot(vectors, vectors[best].astype(np.float32)), out=nearest)
    return Hits(hits.rows[chosen], hits.scores[chosen])


def fill(
    search: Callable[[list[Query]], list[Hits]],
    query: Query,
    slots: Slots,
    beside: np.ndarray,
    caps: Sequence[Cap],
    k: int,
) -> Hits:
    """Up to k more items, from ever deeper searches, once the caps rule out every candidate.

    `beside` has the rows that are searched beside the index.
    """
    found: list[Hits] = []
    while True:
        query = query._replace(k=DEPTH_GROWTH * query.k)
        if query.k > MAX_SEARCH_DEPTH:
            query = query._replace(within=_still_allowed(slots, beside, caps, query.within))
        [hits] = search([query])
        found.append(select(hits, k, caps))
        k -= len(found[-1].rows)
        if not k or len(hits.rows) < query.k:
            return concatenate(found)
        query = query._replace(excluded=np.union1d(query.excluded, found[-1].rows))


def concatenate(lists: Sequence[Hits]) -> Hits:
    return Hits(*map(np.concatenate, zip(*lists, strict=True)))


def _still_allowed(
    slots: Slots, beside: np.ndarray, caps: Sequence[Cap], within: Subset | None
) -> Subset:
    """The items that pass the filter and have no value that is full."""
    capped = np.logical_or.reduce([cap.labels.having(cap.full) for cap in caps])
    bits = pack(~np.append(capped, True)[slots.rows])  # the padding's -1 reads the last
    return slots.narrowed(within, bits, ~capped[beside])
