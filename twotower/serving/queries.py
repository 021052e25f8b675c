"""A request's second stage: the vector that it searches with, and the items scored apart."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from twotower.arrays import find
from twotower.index.beside import Beside
from twotower.index.exact import NO_HITS, Hits, dot, not_in
from twotower.index.search import Query
from twotower.serving.complements import ending_with
from twotower.serving.resolution import Resolved
from twotower.serving.similarity import without_popularity
from twotower.serving.stages import search_depth
from twotower.serving.user_vectors import UserVector, encode_users

if TYPE_CHECKING:
    from twotower.serving.version import Version

Start = tuple[np.ndarray, Hits]
"""`Query.vector` and `Query.scored`."""


def queries(version: "Version", resolved: Sequence[Resolved]) -> list[Query]:
    starts = [_from_items(version, one) for one in resolved]
    users = [one for one, start in zip(resolved, starts, strict=True) if start is None]
    from_users = iter(_from_users(version, users))
    return [
        _query(version, one, version.alike, *start)
        if start
        else _query(version, one, version.beside, *next(from_users))
        for one, start in zip(resolved, starts, strict=True)
    ]


def _from_items(version: "Version", one: Resolved) -> Start | None:
    """None for a request that needs the user tower."""
    if one.request.similar_to is not None:
        vectors = without_popularity(version.vectors, one.history.rows)
        return vectors.sum(axis=0, dtype=np.float32), NO_HITS
    if len(one.goes_with) and version.complements:
        return version.complements.complete(one.goes_with, one.liked, version.vectors)
    return None


def _from_users(version: "Version", users: list[Resolved]) -> list[Start]:
    histories = [
        ending_with(one.history, one.goes_with, version.types, one.at)
        if len(one.goes_with)
        else one.history
        for one in users
    ]
    vectors = encode_users(version.encoder, version.vectors, histories, [one.at for one in users])
    own = _own_hits(version, users, vectors)
    return [(vector.query, hits) for vector, hits in zip(vectors, own, strict=True)]


def _own_hits(version: "Version", users: list[Resolved], vectors: list[UserVector]) -> list[Hits]:
    """Each user's own items with the repeat term's scores, unless none may come back."""
    if version.repeats is None:
        return [NO_HITS] * len(users)
    asked = [i for i, one in enumerate(users) if not_in(one.liked.rows, one.excluded).any()]
    hits = version.repeats.own_hits(
        [users[i].liked for i in asked], [users[i].at for i in asked], [vectors[i] for i in asked]
    )
    found = dict(zip(asked, hits, strict=True))
    return [found.get(i, NO_HITS) for i in range(len(users))]


def _query(
    version: "Version", one: Resolved, beside: Beside, vector: np.ndarray, scored: Hits
) -> Query:
    request, rows = one.request, one.among
    is_of_nothing = request.similar_to is not None and not len(one.history.rows)
    depth = 0 if is_of_nothing else search_depth(version, request)
    if rows is not None:  # each gets the score that a search would give it
        scores, positions = dot(beside.take(rows, axis=0), vector), find(scored.rows, rows)
        scores[positions >= 0] = scored.scores[positions[positions >= 0]]
        scored = Hits(rows, scores)
    only_scored = rows is not None
    return Query(
        vector,
        depth,
        one.within,
        one.excluded,
        request.exact,
        scored,
        only_scored,
        one.boosts,
        beside,
    )
