"""One opened version: its files checked against each other, and the path of a request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import find
from twotower.columns import InputColumn, Role
from twotower.errors import DamagedError, InputError
from twotower.index.beside import Beside, Vectors
from twotower.index.boosts import bonuses, boosted_search
from twotower.index.exact import NO_HITS, NO_ROWS, Hits, dot, not_in
from twotower.index.lists import InvertedIndex
from twotower.index.record import read_record
from twotower.index.search import Boost, Query
from twotower.index.slots import Subset
from twotower.model.user_encoder import UserEncoder
from twotower.model.towers import UserEncoder
from twotower.serving.complements import Completion, ending_with, open_complements
from twotower.serving.filters import Filters
from twotower.serving.histories import followed_by, history_of
from twotower.serving.ranking.diversity import Cap, concatenate, fill, select
from twotower.serving.ranking.explore import RareItems, with_rare_items
from twotower.serving.ranking.ranker import open_ranker
from twotower.serving.ranking.reasons import reasons
from twotower.serving.ranking.scorer import by_scores
from twotower.serving.repeats import open_repeat_term
from twotower.serving.request import Candidates, Request, Result
from twotower.serving.shortfall import shortfall
from twotower.serving.similarity import without_popularity
from twotower.serving.user_vectors import UserVector, encode_users, without_disliked
from twotower.serving.validation import (
    check_caps,
    checked_boosts,
    checked_context,
    checked_ids,
    checked_types,
    ruling_out,
)
from twotower.times import parse_time, parse_times, to_micros
from twotower.version import files
from twotower.version.catalog import CatalogTable
from twotower.version.changes import CHANGES, changed_feature
from twotower.version.filter_columns import open_filter_column
from twotower.version.ids import open_ids
from twotower.version.labels import Labels, open_labels
from twotower.version.manifest import STORE_FORMAT, Manifest
from twotower.version.new_events import NewEvents
from twotower.version.plan import Plan
from twotower.version.store import Store
from twotower.version.updates import Update
from twotower.version.users import Histories, History


def open_version(store: Store, name: str) -> "Version":
    """Fetch and verify what serving needs of a version, and no more."""
    folder, manifest = store.fetch(name, files.FOR_SERVING)
    # An index searched with another build's user tower gives plausible nonsense, and no error.
    record = read_record(folder)
    for part, expected in ((files.TOWERS, record.towers), (files.INDEX, record.index)):
        if (found := manifest.checksum_of(part)) != expected:
            raise DamagedError(
                f"{store.path(name)}: the index and the towers do not belong together: "
                f"{files.INDEX_RECORD} expects {part} with checksum {expected}, "
                f"but found {found}.\n"
                "Roll back, or build the version again."
            )
    return Version(folder, manifest.plan, manifest)


@dataclass(frozen=True)
class Resolved:
    """A checked request, in one version's rows."""

    request: Request
    history: History
    liked: History
    """The history without the items that it has a dislike of."""
    at: int
    within: Subset | None
    excluded: np.ndarray
    unknown_user: bool
    unknown_items: list[str]
    among: np.ndarray | None
    """The sorted rows that `items` and `only_seen` allow, if either is given."""
    boosts: tuple[Boost, ...]

    @property
    def excluded_among(self) -> np.ndarray:
        return self.excluded if self.among is None else np.intersect1d(self.excluded, self.among)
    given: np.ndarray
    """The rows of `goes_with`."""
    completion: Completion | None

    @property
    def needs_user_tower(self) -> bool:
        return self.request.similar_to is None and self.completion is None


class Version:
    """Safe across threads. It has mapped all it needs, so its files may be pruned.

    It answers as it was built. `serving.overlay` makes a copy that answers with an update.
    """

    def __init__(self, folder: Path, plan: Plan, manifest: Manifest | None = None) -> None:
        """A version that is still being built has no manifest."""
        self.manifest, stored_format = manifest, manifest.format if manifest else STORE_FORMAT
        self.name, self.plan, self.spec, self.folder = plan.version, plan, plan.spec, folder
        try:
            self.record = read_record(folder)
            self.encoder = UserEncoder(folder / files.TOWERS)
            self.index = InvertedIndex(folder)
            self.items = open_ids(folder / files.ITEM_IDS)
            self.users = Histories(folder)
            columns = {
                name: open_filter_column(folder, number, len(self.index.slots.rows), stored_format)
                for number, name in enumerate(self.record.filters)
            }
            self.filters = Filters(columns, self.index.slots, self.spec)
            self.labels = open_labels(folder, self.spec)
            self.vectors: Vectors = self.index.vectors
            self.types = self.spec.types
            self.repeats = open_repeat_term(folder, self.vectors, self.types)
            self.complements = open_complements(folder, self.index, self.record.budget, self.types)
            self.ranker = open_ranker(folder, self.vectors, self.categories)
        except (OSError, ValueError, RuntimeError) as error:
            raise DamagedError(f"{folder}: cannot be opened: {error}") from error
        if (shape := self.index.vectors.shape) != (len(self.items), self.encoder.dim):
            raise DamagedError(
                f"{folder}: {len(self.items):,} ids and a user tower of {self.encoder.dim} "
                f"dimensions do not fit vectors of shape {shape}."
            )
        self.rare = RareItems(self.users, self.index.slots, len(self.items))
        self.update = Update()
        self.changes = CHANGES.empty_table()
        """The last change of each cell, of those that are in force."""
        self.new_events: NewEvents | None = None
        self.beside = Beside(self.index.vectors, NO_ROWS, self.index.vectors[:0])
        self.explored = NO_ROWS
        """The sorted rows that have had more than a few of the update's events."""
        self.now = to_micros(plan.as_of)
        """The time of a request that gives none: the as-of, or the newest event since."""

    @property
    def categories(self) -> dict[str, Labels]:
        return {name: self.labels[name] for name in self.spec.towers.item_names(Role.CATEGORICAL)}

    def recommend_batch(self, requests: Sequence[Request]) -> list[Result]:
        resolved = [self.resolve(request) for request in requests]
        queries = self.queries(resolved)
        return list(map(self._finish, resolved, queries, self.search(queries)))

    def user_vector(self, request: Request) -> np.ndarray:
        """What this request searches with, for another database that holds the item vectors."""
        return self.queries([self.resolve(request)])[0].vector

    def listed_rows(self) -> np.ndarray:
        """The ascending rows of the items that may be returned."""
        if (subset := self.filters.subset(None)) is None:
            return np.delete(np.arange(len(self.items)), self.index.unlisted)
        indexed = self.index.slots.members(subset, np.arange(len(subset.bits)))
        return np.sort(np.append(indexed, self.beside.rows[subset.beside]))

    def titles(self, ids: list[str]) -> dict[str, str]:
        """The first text column of those items that have it. Fetch `files.CATALOG` first."""
        if not (names := self.spec.towers.item_names(Role.TEXT)):
            return {}
        rows, column = np.unique(self.items.rows(ids)), InputColumn(Role.TEXT, names[0])
        rows = rows[rows < len(self.index.vectors)]
        texts = CatalogTable(self.folder / files.CATALOG).values_at(column, rows).to_pylist()
        titles = dict(zip(self.items.names(rows), texts, strict=True))
        changed = self.changes.filter(pc.field("item_id").isin(pa.array(ids, pa.string())))
        titles |= zip(*(each.to_pylist() for each in changed_feature(changed, column)), strict=True)
        return {item: text for item, text in titles.items() if text}

    def history_of(self, user_id: str) -> History | None:
        """The stored history, and the events that updates have read. None for an unknown user."""
        stored = self.users.find(*checked_ids("user_id", [user_id]))
        if not self.new_events or not (events := self.new_events.of_user(user_id)):
            return stored
        since = history_of(events, self.items, self.types)
        return followed_by(stored or History(), since, self.types, self.now)

    def resolve(self, request: Request) -> Resolved:
        at = self.now if request.at is None else parse_time("at", request.at)
        history, unknown_items = self._history(request)
        stored = None if request.user_id is None else self.history_of(request.user_id)
        if stored:
            history = followed_by(stored, history, self.types, at)
        if context := checked_context(request.context, self.spec):
            history = replace(history, context=history.context | context)
        check_caps(request.max_per, self.spec)
        among, unknown_given = self._among(request, history)
        liked, excluded = without_disliked(history, self.types), self._excluded(request, history)
        given, completion = NO_ROWS, None
        if ids := checked_ids("goes_with", request.goes_with):
            rows = self.items.rows(ids)
            unknown_items = list(dict.fromkeys([*unknown_items, *compress(ids, rows < 0)]))
            given, excluded = rows[rows >= 0], np.union1d(excluded, rows[rows >= 0])
            if self.complements:
                completion = self.complements.complete(given, liked, self.vectors)
            if completion is None:
                history = ending_with(history, given, self.types, at)
        return Resolved(
            request,
            history,
            liked,
            at=at,
            within=self.filters.subset(request.where),
            excluded=excluded,
            unknown_user=request.user_id is not None and stored is None,
            unknown_items=list(dict.fromkeys([*unknown_items, *unknown_given])),
            among=among,
            boosts=self._boosts(request),
            unknown_items=unknown_items,
            given=given,
            completion=completion,
        )

    def queries(self, resolved: Sequence[Resolved]) -> list[Query]:
        users = [one for one in resolved if one.needs_user_tower]
        histories, now = [one.history for one in users], [one.at for one in users]
        vectors = encode_users(self.encoder, self.vectors, histories, now)
        encoded = zip(vectors, self._own_hits(users, vectors), strict=True)
        queries = []
        for one in resolved:
            request, depth = one.request, self._depth(one.request)
            if one.completion:
                vector, own = one.completion
            elif request.similar_to is None:
                user, own = next(encoded)
                vector = user.query
            else:
                vector = without_popularity(self.vectors, one.history.rows).sum(
                    axis=0, dtype=np.float32
                )
                depth, own = depth if len(one.history.rows) else 0, NO_HITS
            query = Query(vector, depth, one.within, one.excluded, request.exact, own)
            query = query._replace(boosts=one.boosts) if one.boosts else query
            queries.append(query if one.among is None else self._restricted(query, one.among))
        return queries

    def search(self, queries: Sequence[Query]) -> list[Hits]:
        return boosted_search(self.index, self.record.budget, queries, self.beside)

    def _among(self, request: Request, history: History) -> tuple[np.ndarray | None, list[str]]:
        """Also the ids in `items` that the version does not know."""
        among = np.unique(history.rows).astype(np.int64) if request.only_seen else None
        if request.items is None:
            return among, []
        rows, unknown = self._rows(checked_ids("items", request.items))
        given = np.unique(rows[rows >= 0])
        return given if among is None else np.intersect1d(among, given), unknown

    def _rows(self, ids: list[str]) -> tuple[np.ndarray, list[str]]:
        """Each id's row or -1, and the distinct ids that have none."""
        rows = self.items.rows(ids)
        return rows, list(dict.fromkeys(ids[i] for i in np.flatnonzero(rows < 0).tolist()))

    def _boosts(self, request: Request) -> tuple[Boost, ...]:
        scale = 1 if request.similar_to is None else 1 / self.encoder.sharpness
        checked = checked_boosts(request.boost, self.filters.subset)
        return tuple(Boost(within, scale * bonus) for within, bonus in checked if within)

    def _restricted(self, query: Query, rows: np.ndarray) -> Query:
        """To these rows, each with the score that a search would give it."""
        scores, known = dot(self.vectors.take(rows, axis=0), query.vector), query.scored
        positions = find(known.rows, rows)
        scores[positions >= 0] = known.scores[positions[positions >= 0]]
        return query._replace(scored=Hits(rows, scores), only_scored=True)

    def _own_hits(self, users: list[Resolved], vectors: list[UserVector]) -> list[Hits]:
        """Each user's own items with the repeat term's scores, unless none may come back."""
        if self.repeats is None:
            return [NO_HITS] * len(users)
        asked = [i for i, one in enumerate(users) if not_in(one.liked.rows, one.excluded).any()]
        hits = self.repeats.own_hits(
            [users[i].liked for i in asked],
            [users[i].at for i in asked],
            [vectors[i] for i in asked],
        )
        found = dict(zip(asked, hits, strict=True))
        return [found.get(i, NO_HITS) for i in range(len(users))]

    def _ranks(self, request: Request) -> bool:
        is_for_items = request.similar_to is not None or request.goes_with is not None
        return bool(self.ranker and request.rank and not is_for_items)

    def _candidates(self, request: Request) -> int:
        return int(request.candidates or self.spec.candidates)

    def _depth(self, request: Request) -> int:
        """How many items to retrieve."""
        k = int(request.k)
        if k and (self._ranks(request) or request.scorer or request.max_per or request.diversity):
            k = max(k, self._candidates(request))
        return min(k, len(self.items))

    def _finish(self, one: Resolved, query: Query, hits: Hits) -> Result:
        """The stages after the search. A plain request passes through none of them."""
        request, history, k = one.request, one.liked, one.request.k
        if request.scorer:
            hits = self._rescore(one, hits)
        elif self.ranker and self._ranks(request):
            added = bonuses(self.index.slots, self.beside, query, hits.rows)
            hits = self.ranker.reorder(
                history.rows, query.vector, hits, self._candidates(request), added
            )
        if request.max_per or request.diversity:
            hits = self._diversify(one, query, hits)
        if request.explore:
            hits = self._explore(one, query, Hits(hits.rows[:k], hits.scores[:k]))
        rows, scores, why = hits.rows[:k], hits.scores[:k].tolist(), None
        if request.reasons:
            history = History(one.given) if len(one.given) else history
            why = reasons(rows, history, self.types, self.vectors, self.items, self.categories)
        ids, short = (
            self.items.names(rows),
            shortfall(self, one, len(rows)) if len(rows) < k else None,
        )
            if self.complements and one.completion:
                why = self.complements.explain(rows, one.given, self.items, why)
        ids = self.items.names(rows)
        return Result(
            self.name,
            ids,
            scores,
            one.unknown_user,
            one.unknown_items,
            why,
            self.update.number,
            short,
        )

    def _rescore(self, one: Resolved, hits: Hits) -> Hits:
        if not one.request.scorer or not len(hits.rows):
            return hits
        history, ids = self.items.names(one.liked.rows), self.items.names(hits.rows)
        answer = one.request.scorer(Candidates(one.request, history, ids, hits.scores.tolist()))
        return by_scores(hits, answer)

    def _diversify(self, one: Resolved, query: Query, hits: Hits) -> Hits:
        request = one.request
        caps = self._caps(request)
        vectors = without_popularity(self.vectors, hits.rows) if request.diversity else None
        chosen = select(hits, request.k, caps, float(request.diversity), vectors)
        missing = request.k - len(chosen.rows)
        could_go_deeper = 0 < len(hits.rows) == query.k < len(self.items)
        if not (missing and could_go_deeper):
            return chosen
        deeper = query._replace(excluded=np.union1d(query.excluded, chosen.rows))
        more = fill(self.search, deeper, self.index.slots, self.beside.rows, caps, missing)
        if self._ranks(request) and not request.scorer and len(more.rows):
            # The ranker's scores are on another scale, and these items come below all of them.
            more = Hits(more.rows, more.scores - more.scores.max() + hits.scores.min())
        return concatenate([chosen, self._rescore(one, more)])

    def _caps(self, request: Request) -> list[Cap]:
        return [Cap(self.labels[name], most) for name, most in (request.max_per or {}).items()]

    def _explore(self, one: Resolved, query: Query, hits: Hits) -> Hits:
        if not query.k:
            return hits
        within = self.rare.among(query.within, self.beside.rows, self.explored)

        def more(kept: np.ndarray, count: int) -> Hits:
            rare = query._replace(k=count, within=within, excluded=np.union1d(query.excluded, kept))
            if caps := [cap.after(kept) for cap in self._caps(one.request)]:
                return fill(self.search, rare, self.index.slots, self.beside.rows, caps, count)
            return self.search([rare])[0]

        is_rare = self.rare.contains(hits.rows, self.explored)
        return with_rare_items(hits, is_rare, one.request.explore, one.request.k, more)

    def _excluded(self, request: Request, history: History) -> np.ndarray:
        """The rows that the answer may not hold: sorted, and each once."""
        is_chosen = request.only_seen or request.items is not None
        rules_out = ruling_out(
            request.exclude_seen, not is_chosen and self.spec.exclude_seen, self.types
        )
        rows = NO_ROWS if request.similar_to is None else history.rows
        for seen, codes in (
            (history.rows, history.types),
            (history.listed_since, history.listed_since_types),
        ):
            rows = np.concatenate([rows, seen[rules_out[self.types.or_heaviest(codes, len(seen))]]])
        if request.exclude is not None:
            named = self.items.rows(checked_ids("exclude", request.exclude))
            rows = np.concatenate([rows, named[named >= 0]])
        rows = np.sort(rows)
        return np.concatenate([rows[:1], rows[1:][rows[1:] != rows[:-1]]], dtype=np.int64)

    def _history(self, request: Request) -> tuple[History, list[str]]:
        """The known part of a request's own history, and the ids that were skipped."""
        if request.similar_to is None:
            if not (ids := checked_ids("history", request.history)):
                return History(), []
        else:
            ids = checked_ids("similar_to", [request.similar_to])
        rows, unknown = self._rows(ids)
        known = rows >= 0
        times = None
        if request.times is not None:
            times = parse_times("times", request.times)
            if (times[1:] < times[:-1]).any():
                raise InputError("times: they go backwards. Give the history oldest first.")
            times = times[known]
        types = None
        if request.types is not None:
            types = checked_types("types", request.types, self.types)[known]
        return History(rows[known], times, types=types), unknown
