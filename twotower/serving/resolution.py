"""A request's first stage: check it, and turn its ids and columns into one version's rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from twotower.errors import InputError
from twotower.index.exact import NO_ROWS
from twotower.index.search import Boost, passes
from twotower.index.slots import Subset
from twotower.serving.histories import followed_by
from twotower.serving.request import Request
from twotower.serving.user_vectors import without_disliked
from twotower.serving.validation import (
    check_caps,
    checked_boosts,
    checked_context,
    checked_ids,
    checked_types,
    ruling_out,
)
from twotower.times import parse_time, parse_times
from twotower.version.ids import Ids
from twotower.version.users import History

if TYPE_CHECKING:
    from twotower.serving.version import Version


@dataclass(frozen=True)
class Resolved:
    request: Request
    history: History
    """For `similar_to`, that one item."""
    liked: History
    """The history without the items that it has a dislike of."""
    at: int
    within: Subset | None
    excluded: np.ndarray
    """Sorted rows, each once."""
    among: np.ndarray | None
    """The sorted rows that `items` and `only_seen` allow, if either is given."""
    goes_with: np.ndarray
    boosts: tuple[Boost, ...]
    unknown_user: bool
    unknown_items: list[str]


class _Lookup:
    """Turns a request's ids into rows, and remembers those that have none."""

    def __init__(self, items: Ids) -> None:
        self._items, self.unknown = items, dict[str, None]()

    def rows(self, option: str, ids: Collection[str] | None) -> np.ndarray:
        """-1 for an unknown id."""
        if not (checked := checked_ids(option, ids)):
            return NO_ROWS
        rows = self._items.rows(checked)
        self.unknown |= dict.fromkeys(checked[i] for i in (rows < 0).nonzero()[0].tolist())
        return rows

    def known_rows(self, option: str, ids: Collection[str] | None) -> np.ndarray:
        return (rows := self.rows(option, ids))[rows >= 0]


def resolve(version: "Version", request: Request) -> Resolved:
    at = version.now if request.at is None else parse_time("at", request.at)
    lookup = _Lookup(version.items)
    history = _given_history(version, request, lookup)
    stored = None if request.user_id is None else version.history_of(request.user_id)
    if stored:
        history = followed_by(stored, history, version.types, at)
    if context := checked_context(request.context, version.spec):
        history = replace(history, context=history.context | context)
    check_caps(request.max_per, version.spec)
    among = np.unique(history.rows).astype(np.int64) if request.only_seen else None
    if request.items is not None:
        given = np.unique(lookup.known_rows("items", request.items))
        is_listed = passes(version.index.slots, version.beside, version.filters.subset(None), given)
        lookup.unknown |= dict.fromkeys(version.items.names(given[~is_listed]))
        among = given if among is None else np.intersect1d(among, given)
    goes_with = lookup.known_rows("goes_with", request.goes_with)
    # A cosine is the score of a user's vector of length 1, so a bonus shrinks with it.
    scale = 1 if request.similar_to is None else 1 / version.encoder.sharpness
    boosts = checked_boosts(request.boost, version.filters.subset)
    return Resolved(
        request,
        history,
        without_disliked(history, version.types),
        at,
        version.filters.subset(request.where),
        _excluded(version, request, history, goes_with),
        among,
        goes_with,
        tuple(Boost(within, scale * bonus) for within, bonus in boosts if within),
        unknown_user=request.user_id is not None and stored is None,
        unknown_items=list(lookup.unknown),
    )


def _given_history(version: "Version", request: Request, lookup: _Lookup) -> History:
    if request.similar_to is not None:
        return History(lookup.known_rows("similar_to", [request.similar_to]))
    if not len(rows := lookup.rows("history", request.history)):
        return History()
    known, times, types = rows >= 0, None, None
    if request.times is not None:
        times = parse_times("times", request.times)
        if (times[1:] < times[:-1]).any():
            raise InputError("times: they go backwards. Give the history oldest first.")
        times = times[known]
    if request.types is not None:
        types = checked_types("types", request.types, version.types)[known]
    return History(rows[known], times, types=types)


def _excluded(
    version: "Version", request: Request, history: History, goes_with: np.ndarray
) -> np.ndarray:
    types, is_chosen = version.types, request.only_seen or request.items is not None
    rules_out = ruling_out(request.exclude_seen, not is_chosen and version.spec.exclude_seen, types)
    parts = [goes_with if request.similar_to is None else history.rows]
    for seen, codes in (
        (history.rows, history.types),
        (history.listed_since, history.listed_since_types),
    ):
        if len(seen):
            parts.append(seen[rules_out[types.or_heaviest(codes, len(seen))]])
    if request.exclude is not None:  # an unknown id is left out anyway, so it is not reported
        parts.append(_Lookup(version.items).known_rows("exclude", request.exclude))
    rows = np.concatenate(parts, dtype=np.int64)
    rows.sort()
    return np.concatenate([rows[:1], rows[1:][rows[1:] != rows[:-1]]])
