"""One opened version: its files checked against each other, and the path of a request."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from twotower.errors import DamagedError, InputError
from twotower.index.exact import Hits
from twotower.index.lists import Lists
from twotower.index.record import read_record
from twotower.index.search import Query, search
from twotower.index.slots import Subset
from twotower.model.towers import UserEncoder
from twotower.serving.filters import Filters
from twotower.serving.ids import Ids
from twotower.serving.request import Request, Result, checked_context, checked_ids
from twotower.serving.times import all_micros, micros
from twotower.serving.users import History, Users, user_vectors
from twotower.store.records import Plan

ITEM_IDS = "items.arrow"


@dataclass(frozen=True)
class Resolved:
    """A checked request, in one version's rows."""

    request: Request
    history: History
    at: int
    within: Subset | None
    excluded: np.ndarray
    unknown_user: bool
    unknown_items: list[str]


class Version:
    """Immutable and safe across threads. It has mapped all it needs, so its files may be pruned."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.name = plan.version
        self.plan = plan
        try:
            self.record = read_record(folder)
            self.encoder = UserEncoder(folder / "towers")
            self.lists = Lists(folder)
            self.items = Ids(folder / ITEM_IDS)
            self.users = Users(folder)
            self.filters = Filters(folder, self.record.filters, self.lists.slots)
        except (OSError, ValueError, RuntimeError) as error:
            raise DamagedError(f"{folder}: cannot be opened: {error}") from error
        self.vectors = self.lists.vectors
        if self.vectors.shape != (len(self.items), self.encoder.dim):
            raise DamagedError(
                f"{folder}: {len(self.items):,} ids and a user tower of {self.encoder.dim} "
                f"dimensions do not fit vectors of shape {self.vectors.shape}."
            )
        self._as_of = micros("as_of", plan.as_of)

    def recommend_batch(self, requests: Sequence[Request]) -> list[Result]:
        resolved = [self.resolve(request) for request in requests]
        found = self.retrieve(resolved)
        return [self.result(*pair) for pair in zip(resolved, found, strict=True)]

    def resolve(self, request: Request) -> Resolved:
        unknown_items: list[str] = []
        if request.user_id is None:
            stored = None
            history, unknown_items = self._history(request)
        else:
            stored = self.users.find(*checked_ids("user_id", [request.user_id]))
            history = stored or History()
        if context := checked_context(request.context, self.plan.settings):
            history = replace(history, context=history.context | context)
        excluded = self.items.rows(checked_ids("exclude", request.exclude))
        default = self.plan.settings.serve.exclude_seen
        if default if request.exclude_seen is None else request.exclude_seen:
            excluded = np.concatenate([excluded, history.rows])
        excluded.sort()
        return Resolved(
            request,
            history,
            at=self._as_of if request.at is None else micros("at", request.at),
            within=self.filters.subset(request.where),
            excluded=excluded[np.diff(excluded, prepend=-1) > 0],  # each once, and no unknown
            unknown_user=request.user_id is not None and stored is None,
            unknown_items=unknown_items,
        )

    def retrieve(self, resolved: Sequence[Resolved]) -> list[Hits]:
        histories, now = [one.history for one in resolved], [one.at for one in resolved]
        users = user_vectors(self.encoder, self.vectors, histories, now)
        queries = [
            Query(
                user,
                min(int(one.request.k), self.lists.items),
                one.within,
                one.excluded,
                one.request.exact,
            )
            for user, one in zip(users, resolved, strict=True)
        ]
        return search(self.lists, self.record.effort, queries)

    def result(self, resolved: Resolved, hits: Hits) -> Result:
        ids, scores = self.items.names(hits.rows), hits.scores.tolist()
        return Result(self.name, ids, scores, resolved.unknown_user, resolved.unknown_items)

    def _history(self, request: Request) -> tuple[History, list[str]]:
        """The known part of a request's own history, and the ids that were skipped."""
        ids = checked_ids("history", request.history)
        rows = self.items.rows(ids)
        known = rows >= 0
        times = None
        if request.times is not None:
            times = all_micros("times", request.times)
            if (times[1:] < times[:-1]).any():
                raise InputError("times: they go backwards. Give the history oldest first.")
            times = times[known]
        unknown = dict.fromkeys(ids[place] for place in np.flatnonzero(~known).tolist())
        return History(rows[known], times), list(unknown)
