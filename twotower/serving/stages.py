"""A request's stages after the search: ranking, diversity, exploration and reasons.

A plain request passes through none of them.
"""

from typing import TYPE_CHECKING

import numpy as np

from twotower.index.boosts import bonuses
from twotower.index.exact import Hits
from twotower.index.search import Query
from twotower.serving.ranking.diversity import Cap, concatenate, fill, select
from twotower.serving.ranking.explore import with_rare_items
from twotower.serving.ranking.reasons import reasons
from twotower.serving.ranking.scorer import by_scores
from twotower.serving.request import Candidates, Reason, Request, Result
from twotower.serving.resolution import Resolved
from twotower.serving.shortfall import shortfall
from twotower.serving.similarity import without_popularity
from twotower.version.users import History

if TYPE_CHECKING:
    from twotower.serving.version import Version


def search_depth(version: "Version", request: Request) -> int:
    """How many items to retrieve for these stages."""
    k = int(request.k)
    if k and (_ranks(version, request) or request.scorer or request.max_per or request.diversity):
        k = max(k, _candidates(version, request))
    return min(k, len(version.items))


def finish(version: "Version", one: Resolved, query: Query, hits: Hits) -> Result:
    request, k = one.request, one.request.k
    if request.scorer:
        hits = _rescored(version, one, query, hits)
    elif version.ranker and _ranks(version, request):
        added = bonuses(version.index.slots, query, hits.rows)
        candidates = _candidates(version, request)
        hits = version.ranker.reorder(one.liked.rows, query.vector, hits, candidates, added)
    if request.max_per or request.diversity:
        hits = _diversified(version, one, query, hits)
    hits = Hits(hits.rows[:k], hits.scores[:k])
    if request.explore and query.k:
        hits = _explored(version, request, query, hits)
    return Result(
        version.name,
        version.items.names(hits.rows),
        hits.scores.tolist(),
        one.unknown_user,
        one.unknown_items,
        _reasons(version, one, hits.rows) if request.reasons else None,
        version.update.number,
        shortfall(version, one, len(hits.rows)) if len(hits.rows) < k else None,
    )


def _ranks(version: "Version", request: Request) -> bool:
    is_for_items = request.similar_to is not None or request.goes_with is not None
    return bool(version.ranker and request.rank and not is_for_items)


def _candidates(version: "Version", request: Request) -> int:
    return int(request.candidates or version.spec.candidates)


def _caps(version: "Version", request: Request) -> list[Cap]:
    return [Cap(version.labels[name], most) for name, most in (request.max_per or {}).items()]


def _more(version: "Version", query: Query, caps: list[Cap], count: int) -> Hits:
    return fill(version.search, query, version.index.slots, version.beside.rows, caps, count)


def _rescored(version: "Version", one: Resolved, query: Query, hits: Hits) -> Hits:
    """Like the ranker, a scorer judges without the boosts, which are added to its scores."""
    if not one.request.scorer or not len(hits.rows):
        return hits
    history, ids = version.items.names(one.liked.rows), version.items.names(hits.rows)
    plain = hits.scores - bonuses(version.index.slots, query, hits.rows)
    hits = by_scores(
        hits, one.request.scorer(Candidates(one.request, history, ids, plain.tolist()))
    )
    if not query.boosts:
        return hits
    return by_scores(hits, hits.scores + bonuses(version.index.slots, query, hits.rows))


def _diversified(version: "Version", one: Resolved, query: Query, hits: Hits) -> Hits:
    request, caps = one.request, _caps(version, one.request)
    vectors = without_popularity(version.vectors, hits.rows) if request.diversity else None
    chosen = select(hits, request.k, caps, float(request.diversity), vectors)
    missing = request.k - len(chosen.rows)
    could_go_deeper = 0 < len(hits.rows) == query.k < len(version.items)
    if not (missing and could_go_deeper):
        return chosen
    deeper = query._replace(excluded=np.union1d(query.excluded, chosen.rows))
    more = _more(version, deeper, caps, missing)
    if _ranks(version, request) and not request.scorer and len(more.rows):
        # The ranker's scores are on another scale, and these items come below all of them.
        more = Hits(more.rows, more.scores - more.scores.max() + hits.scores.min())
    return concatenate([chosen, _rescored(version, one, query, more)])


def _explored(version: "Version", request: Request, query: Query, hits: Hits) -> Hits:
    within = version.rare.among(query.within, version.beside.rows, version.explored)

    def more(kept: np.ndarray, count: int) -> Hits:
        rare = query._replace(k=count, within=within, excluded=np.union1d(query.excluded, kept))
        caps = [cap.after(kept) for cap in _caps(version, request)]
        return _more(version, rare, caps, count) if caps else version.search([rare])[0]

    is_rare = version.rare.contains(hits.rows, version.explored)
    return with_rare_items(hits, is_rare, request.explore, request.k, more)


def _reasons(version: "Version", one: Resolved, rows: np.ndarray) -> list[Reason | None]:
    history = History(one.goes_with) if len(one.goes_with) else one.liked
    found = reasons(
        rows, history, version.types, version.vectors, version.items, version.categories
    )
    if len(one.goes_with) and version.complements:
        return version.complements.explain(rows, one.goes_with, version.items, found)
    return found
