"""How far to look for each query.

A search visits the lists in the order of their mean score, until it has scored as many items
that may be returned as the tuning asks for. It then checks itself: while the later half of
the visit still supplies much of the answer, it looks twice as far. So a filter never costs
results, and one that shuts out a user's favourites costs time instead of recall.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from twotower.index.exact import NO_HITS, NO_ROWS, Hits, dot, outside, ranked, shortlists, top
from twotower.index.lists import NO_CANDIDATES, SPARSE, Candidates, Lists
from twotower.index.slots import Subset

FEW = 4096  # a filtered search scores at least this many items: it takes 0.2 ms
STEADY = 100  # the self-check needs a shortlist this long to be more than noise
# The share of the answer that may come from the later half, in units of the misses allowed.
# Tuning has measured plain searches, so there the check only catches unusual queries.
LATE_NARROWED, LATE_PLAIN = 1.0, 3.0


class Effort(BaseModel, frozen=True):
    """What tuning found."""

    target: float
    depths: list[int]
    scanned: list[int]
    """How many items to score, to find the top `depth` with the target's recall."""
    spare: float
    """How many times k to fetch by code, for exact scoring to choose from."""

    def at(self, depth: float) -> float:
        return math.exp(np.interp(math.log(depth), np.log(self.depths), np.log(self.scanned)))

    def times(self, scale: float) -> "Effort":
        return self.model_copy(update={"scanned": [math.ceil(n * scale) for n in self.scanned]})


class Query(NamedTuple):
    vector: np.ndarray
    """float32 [dim]."""
    k: int
    within: Subset | None = None
    excluded: np.ndarray = NO_ROWS
    """Sorted rows."""
    exact: bool = False

    @property
    def depth(self) -> int:
        """A top list this long holds k items that are not excluded."""
        return self.k + len(self.excluded)


def search(lists: Lists, effort: Effort, queries: Sequence[Query]) -> list[Hits]:
    """Each query's top k. Several that need every vector share one pass over them."""
    small = lists.index.nlist == 1
    whole = [i for i, q in enumerate(queries) if q.k and not q.within and (q.exact or small)]
    shared = {}
    if len(whole) >= 16:
        vectors = np.stack([queries[i].vector for i in whole])
        found = shortlists(
            lists.vectors, vectors, [queries[i].depth for i in whole], lists.unlisted
        )
        shared = dict(zip(whole, found, strict=True))
    answers = []
    for i, query in enumerate(queries):
        if not query.k or (query.within and not query.within.size):
            answers.append(NO_HITS)
            continue
        if i in shared:
            rows = shared[i]
        else:
            rows = _scan(lists, query) if query.exact else _probe(lists, effort, query)
        answers.append(ranked(lists.vectors, query.vector, rows, query.k, query.excluded))
    return answers


def _scan(lists: Lists, query: Query) -> np.ndarray:
    """The exact shortlist."""
    if not query.within:
        scores = dot(lists.vectors, query.vector)
        scores[lists.unlisted] = -np.inf
        return top(scores, query.depth)
    rows = lists.slots.members(query.within, np.arange(len(query.within.bits)))
    if len(rows) < SPARSE * lists.items:
        return rows[top(dot(lists.vectors.take(rows, axis=0), query.vector), query.depth)]
    return rows[top(dot(lists.vectors, query.vector)[rows], query.depth)]


def _probe(lists: Lists, effort: Effort, query: Query) -> np.ndarray:
    """The index's shortlist."""
    within = query.within
    counts = within.counts if within else lists.slots.sizes
    means = lists.promise(query.vector)
    order = (-means).argsort()
    order = order[counts[order] > 0]
    reached = counts[order].cumsum()
    keep = max(math.ceil(query.depth * effort.spare) - len(query.excluded), STEADY)
    fetch = keep + len(query.excluded)
    # The top k of a random share of the items lies as deep as the top k / share of them all.
    share = within.size / lists.items if within else 1
    goal = max(share * effort.at(query.depth / share), fetch, FEW if within else 0)
    found, done, narrowed = NO_CANDIDATES, 0, within is not None
    while True:
        end = int(reached.searchsorted(goal)) + 1
        visit = order[done:end]
        new = lists.best(query.vector, visit, means[visit], fetch, within)
        allowed = outside(new.rows, query.excluded)
        narrowed |= bool(len(allowed) - np.count_nonzero(allowed) > keep / 8)
        found = _merge(found, new._replace(ranks=new.ranks + done), allowed, keep)
        half = reached.searchsorted(reached[:end][-1] / 2, "right")
        late = (1 - effort.target) * (LATE_NARROWED if narrowed else LATE_PLAIN)
        if end >= len(order) or np.count_nonzero(found.ranks >= half) <= late * len(found.rows):
            return found.rows
        goal, done = 2 * reached[end - 1], end


def _merge(old: Candidates, new: Candidates, allowed: np.ndarray, k: int) -> Candidates:
    rows, scores, ranks = (np.concatenate([a, b[allowed]]) for a, b in zip(old, new, strict=True))
    best = top(scores, k)
    return Candidates(rows[best], scores[best], ranks[best])
