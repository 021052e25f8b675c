"""What a caller asks for, and what comes back.

Each option is declared once, as a field of `Request`. The CLI's flags, the HTTP body and the keys
of [export] are all made from those fields.
"""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import Enum
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from twotower.errors import InputError
from twotower.event_types import MAX_TYPES
from twotower.where import is_many

Time = datetime | str | np.datetime64
EventType = str | float
"""A name in `[events] types`. Stars may be given as numbers."""
# Limits of the HTTP server.
MAX_IDS = 100_000
MAX_K = 100_000
MAX_VALUES = 10_000
MAX_CANDIDATES = 2000
MAX_BOOSTS = 30
"""Through every interface, since each needs a search of its own."""
EXPORT_K = 100
"""An export's k, unless it is given."""


class ValueKind(Enum):
    """What an option's value is. A new kind needs an entry in `_ACCEPTS` below, in the CLI's
    `_ARGUMENTS` and in HTTP's `JSON_TYPES`."""

    ID = "an id as text"
    IDS = "a list"
    ID_SET = "a list or a set"
    TIME = "a time"
    TIMES = "a list of times"
    TYPES = "a list of event types"
    FLAG_OR_TYPES = "true, false or a list of event types"
    COUNT = "a whole number, 0 or more"
    POSITIVE = "a whole number, 1 or more"
    SHARE = "a number from 0 to 1"
    FLAG = "true or false"
    COLUMNS = "a dict of columns"
    CAPS = "a dict of columns and counts"
    BOOSTS = 'a list like [{"where": {"brand": "X"}, "by": 2}]'
    FUNCTION = "a function"


@dataclass(frozen=True)
class Option:
    kind: ValueKind
    help: str
    per_user: bool = False
    """It describes one user or query. An export asks for every user, so it takes none of these."""
    flag: str | None = None
    """In the CLI, where that is not --its-name."""
    http_limit: int | None = None
    """The largest number, or the most values, that the HTTP server accepts."""


def _option(default: Any, kind: ValueKind, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(kind, help, **more)})


@dataclass(frozen=True)
class Request:
    """Give user_id, history, both, or else similar_to. With none, the history is empty."""

    history: Sequence[str] | None = _option(
        None, ValueKind.IDS, "Item ids, oldest first.", per_user=True, http_limit=MAX_IDS
    )
    user_id: str | None = _option(
        None,
        ValueKind.ID,
        "A user, with their stored history. A history that is given too follows that.",
        per_user=True,
        flag="--user",
    )
    times: Sequence[Time] | np.ndarray | None = _option(
        None,
        ValueKind.TIMES,
        "The time of each item of the history.",
        per_user=True,
        http_limit=MAX_IDS,
    )
    context: Mapping[str, Any] | None = _option(
        None, ValueKind.COLUMNS, "Values of the user and context columns.", http_limit=MAX_VALUES
    )
    at: Time | None = _option(
        None,
        ValueKind.TIME,
        "The time of the request; by default the as-of, or the newest event since.",
    )
    k: int = _option(500, ValueKind.COUNT, "How many items.", flag="-k", http_limit=MAX_K)
    where: Mapping[str, Any] | None = _option(
        None,
        ValueKind.COLUMNS,
        "A filter. For each column: a value, a list (any of), or lt, lte, gt, gte and ne.",
        http_limit=MAX_VALUES,
    )
    exclude: Collection[str] | None = _option(
        None, ValueKind.ID_SET, "Item ids to leave out.", http_limit=MAX_IDS
    )
    exclude_seen: bool | Collection[EventType] | None = _option(
        None,
        ValueKind.FLAG_OR_TYPES,
        "Leave out the history's items: all, none, or those with an event of these types; "
        "by default as [serve] says.",
        http_limit=MAX_TYPES,
    )
    exact: bool = _option(False, ValueKind.FLAG, "Score every item instead of searching the index.")
    similar_to: str | None = _option(
        None, ValueKind.ID, "An item, for the items most like it.", per_user=True
    )
    rank: bool = _option(True, ValueKind.FLAG, "Use the version's ranker, if it has one.")
    scorer: "Scorer | None" = _option(
        None,
        ValueKind.FUNCTION,
        "A function of your own that scores the candidates, in the ranker's place.",
    )
    candidates: int | None = _option(
        None,
        ValueKind.POSITIVE,
        "How many retrieved items ranking and diversity choose from; by default as [rank] says.",
        http_limit=MAX_CANDIDATES,
    )
    max_per: Mapping[str, int] | None = _option(
        None, ValueKind.CAPS, "For each column, the most items with any one value."
    )
    diversity: float = _option(
        0, ValueKind.SHARE, "From 0 to 1: how much an item gains by being unlike those above it."
    )
    reasons: bool = _option(
        False,
        ValueKind.FLAG,
        "Say which item of the history each result is like, or how often the user had it.",
    )
    types: Sequence[EventType] | np.ndarray | None = _option(
        None,
        ValueKind.TYPES,
        "The type of each event of the history; by default the heaviest.",
        per_user=True,
        http_limit=MAX_IDS,
    )
    explore: int = _option(
        0,
        ValueKind.COUNT,
        "How many places go to the best-fitting items with few or no events.",
        http_limit=MAX_CANDIDATES,
    )
    items: Collection[str] | None = _option(
        None,
        ValueKind.ID_SET,
        "Order these items and no others. Seen ones stay, unless exclude_seen is given.",
        http_limit=MAX_IDS,
    )
    only_seen: bool = _option(
        False, ValueKind.FLAG, "Give only items of the history: buy it again."
    )
    boost: Sequence[Mapping[str, Any]] | None = _option(
        None,
        ValueKind.BOOSTS,
        'Multiply the odds of the items that pass a filter: [{"where": {"brand": "X"}, "by": 2}].',
        http_limit=MAX_BOOSTS,
    )
    goes_with: Sequence[str] | None = _option(
        None,
        ValueKind.IDS,
        "Item ids, such as a cart's, for the items that are taken together with them.",
        per_user=True,
        http_limit=MAX_IDS,
    )

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            kind = OPTIONS[name].kind
            if value is not getattr(Request, name) and not _ACCEPTS[kind](value):
                refuse(name, value, kind.value)
        for column, most in (self.max_per or {}).items():
            if not _ACCEPTS[ValueKind.POSITIVE](most):
                refuse(f"max_per.{column}", most, ValueKind.POSITIVE.value)
        given = [name for name in QUERY_OPTIONS if getattr(self, name) is not None]
        if len(given) > 1 and self.similar_to is not None:
            raise InputError(f"{given[0]} and similar_to: both are given. Give one of them.")
        events = 0 if self.history is None else len(self.history)
        for name, each in (("times", self.times), ("types", self.types)):
            if each is not None and len(each) != events:
                raise InputError(
                    f"{name}: found {len(each)} for a history of {events}. Give one for each item."
                )


OPTIONS: dict[str, Option] = {each.name: each.metadata["option"] for each in fields(Request)}
EXPORT_OPTIONS = [name for name, option in OPTIONS.items() if not option.per_user]
QUERY_OPTIONS = ("user_id", "history", "goes_with", "similar_to")
"""What a request is for."""


def request_of(options: Mapping[str, Any], allowed: Collection[str] = OPTIONS) -> Request:
    """Like Request(**options), but a misspelt name is an error that lists the right ones."""
    for name in options:
        if name not in allowed:
            raise InputError(f"{name:.60}: no such option. The options are {', '.join(allowed)}.")
    return Request(**options)


def refuse(name: str, value: Any, wanted: str) -> NoReturn:
    raise InputError(f"{name}: found {value!r:.60}. Give {wanted}.")


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def _is_ordered(value: Any) -> bool:
    return is_many(value) and not isinstance(value, Set)


_ACCEPTS: dict[ValueKind, Callable[[Any], bool]] = {
    ValueKind.ID: lambda value: isinstance(value, str),
    ValueKind.IDS: _is_ordered,
    ValueKind.ID_SET: is_many,
    ValueKind.TIME: lambda value: True,  # it is checked when it is read
    ValueKind.TIMES: _is_ordered,
    ValueKind.TYPES: _is_ordered,
    ValueKind.FLAG_OR_TYPES: lambda value: isinstance(value, bool | np.bool_) or is_many(value),
    ValueKind.COUNT: lambda value: _is_whole(value) and value >= 0,
    ValueKind.POSITIVE: lambda value: _is_whole(value) and value >= 1,
    ValueKind.SHARE: lambda value: isinstance(value, Real) and 0 <= float(value) <= 1,
    ValueKind.FLAG: lambda value: isinstance(value, bool | np.bool_),
    ValueKind.COLUMNS: lambda value: isinstance(value, Mapping),
    ValueKind.CAPS: lambda value: isinstance(value, Mapping),
    ValueKind.BOOSTS: _is_ordered,  # each is checked when it is read
    ValueKind.FUNCTION: callable,
}


@dataclass(frozen=True)
class Candidates:
    """What a scorer is given. It returns a number for each item; higher is better."""

    request: Request
    history: list[str]
    """The known ids of the request's or the user's history, oldest first, without dislikes."""
    item_ids: list[str]
    scores: list[float]
    """From retrieval."""


Scorer = Callable[[Candidates], ArrayLike]


@dataclass(frozen=True)
class Reason:
    """Either another item that the result is like, or how often the user has had the result."""

    item_id: str | None
    """The item of the history that is nearest to the result. None for one of the user's own."""
    shared: dict[str, list[str]]
    """The values that both have, by categorical column."""
    count: int | None = None
    """For one of the user's own items: how many events of the history are on it."""
    by_type: dict[str, int] | None = None
    """The same for each type, heaviest first, where the log has types."""
    text: str | None = None
    """That count in words: "bought 7 times"."""

    def as_dict(self) -> dict[str, Any]:
        counts = {name: value for name, value in vars(self).items() if value is not None}
        return {"item_id": self.item_id} | counts


@dataclass(frozen=True)
class Result:
    version: str
    item_ids: list[str]
    """Best first."""
    scores: list[float]
    unknown_user: bool = False
    """The version has no such user_id, so the answer knows only the history that was given."""
    unknown_items: list[str] = field(default_factory=list)
    """The ids that the version does not know, and so skipped. Those of `exclude` are not here."""
    reasons: list[Reason | None] | None = None
    """If asked for, one for each item. With no history, each is None."""
    update: int = 0
    """The number of the update that the answer holds, if there has been one."""
    shortfall: str | None = None
    """Why there are fewer than k items, if there are."""

    def as_dict(self) -> dict[str, Any]:
        """For JSON. Fields with nothing to say are left out."""
        fields = {name: getattr(self, name) for name in ("version", "item_ids", "scores")}
        fields |= {name: value for name, value in vars(self).items() if value}
        if self.reasons is not None:
            fields["reasons"] = [reason and reason.as_dict() for reason in self.reasons]
        return fields
