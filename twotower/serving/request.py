"""What a caller asks for and what comes back."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from twotower.config import Settings
from twotower.errors import InputError
from twotower.tables.values import as_labels
from twotower.where import is_many

Time = datetime | str | np.datetime64


@dataclass(frozen=True)
class Request:
    history: Sequence[str] | None = None
    """Item ids, oldest first."""
    user_id: str | None = None
    """Instead of a history: the user's own, as of the build."""
    times: Sequence[Time] | np.ndarray | None = None
    """One for each item of the history."""
    context: Mapping[str, Any] | None = None
    """Values of the user and context columns."""
    at: Time | None = None
    """Now; by default the version's as-of."""
    k: int = 500
    where: Mapping[str, Any] | None = None
    """For each filterable column: a value, a list (any of), or lt, lte, gt and gte in a dict."""
    exclude: Collection[str] | None = None
    exclude_seen: bool | None = None
    """By default as the version was configured."""
    exact: bool = False
    """Score every stored vector instead of searching the index."""
    similar_to: str | None = None
    """Instead of a history: an item, for the items most like it."""
    rank: bool = True
    """Use the version's ranker, if it has one. False is plain retrieval."""
    scorer: "Scorer | None" = None
    """A function that scores the candidates, in place of the ranker."""
    candidates: int | None = None
    """How many retrieved items ranking and diversity choose from; by default as configured."""
    max_per: Mapping[str, int] | None = None
    """For each categorical or filterable column, the most items with any one value."""
    diversity: float = 0
    """From 0 to 1: the weight of being unlike the items above, against the score."""
    reasons: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in KINDS and value is not getattr(Request, name):
                fits, wanted = KINDS[name]
                if not fits(value):
                    refuse(name, value, wanted)
        for column, most in (self.max_per or {}).items():
            if not _whole(most, 1):
                refuse(f"max_per.{column}", most, "a whole number, 1 or more")
        given = [name for name in SUBJECTS if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{given[0]} and {given[1]}: both are given. Give one of them.")
        events = 0 if self.history is None else len(self.history)
        if self.times is not None and len(self.times) != events:
            raise InputError(
                f"times: found {len(self.times)} for a history of {events}. Give one for each item."
            )


@dataclass(frozen=True)
class Candidates:
    """What a scorer is given. It returns a number for each item; higher is better."""

    request: Request
    history: list[str]
    """The known ids of the request's or the user's history, oldest first."""
    item_ids: list[str]
    scores: list[float]
    """From retrieval."""


Scorer = Callable[[Candidates], ArrayLike]


@dataclass(frozen=True)
class Reason:
    item_id: str
    """The item of the history that is nearest to the result."""
    shared: dict[str, list[str]]
    """The values that both have, by categorical column."""


@dataclass(frozen=True)
class Result:
    version: str
    item_ids: list[str]
    """Best first."""
    scores: list[float]
    unknown_user: bool = False
    """The version has no such user_id, so this is the answer to an empty history."""
    unknown_items: list[str] = field(default_factory=list)
    """The ids in history or similar_to that the version does not know, and so skipped."""
    reasons: list[Reason | None] | None = None
    """If asked for, one for each item. With no history, each is None."""

    def as_dict(self) -> dict[str, Any]:
        """For JSON. Fields with nothing to say are left out."""
        fields = {name: getattr(self, name) for name in ("version", "item_ids", "scores")}
        fields |= {name: value for name, value in vars(self).items() if value}
        if self.reasons is not None:
            fields["reasons"] = [reason and vars(reason) for reason in self.reasons]
        return fields


def _whole(value: Any, least: int) -> bool:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    return is_whole and value >= least


SUBJECTS = ("user_id", "history", "similar_to")
LIST = (lambda value: is_many(value) and not isinstance(value, Set), "a list")
COLUMNS = (lambda value: isinstance(value, Mapping), "a dict of columns")
FLAG = (lambda value: isinstance(value, bool | np.bool_), "true or false")
# For each field that is not at its default: a test, and what to give instead.
KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "k": (lambda value: _whole(value, 0), "a whole number, 0 or more"),
    "candidates": (lambda value: _whole(value, 1), "a whole number, 1 or more"),
    "diversity": (lambda value: isinstance(value, Real) and 0 <= float(value) <= 1, "0 to 1"),
    "scorer": (callable, "a function"),
    "exclude": (is_many, "a list"),
    **dict.fromkeys(("history", "times"), LIST),
    **dict.fromkeys(("context", "where", "max_per"), COLUMNS),
    **dict.fromkeys(("exclude_seen", "exact", "rank", "reasons"), FLAG),
}


def refuse(name: str, value: Any, wanted: str) -> NoReturn:
    raise InputError(f"{name}: found {value!r:.60}. Give {wanted}.")


def checked_ids(name: str, values: Collection[str] | None) -> list[str]:
    ids = (
        values.tolist()
        if isinstance(values, np.ndarray)
        else list(() if values is None else values)
    )
    try:
        "".join(ids).encode()
    except TypeError:
        refuse(name, next(value for value in ids if not isinstance(value, str)), "ids as text")
    except UnicodeEncodeError as error:
        raise InputError(f"{name}: an id is not valid Unicode ({error.reason}).") from None
    return ids


def checked_context(context: Mapping[str, Any] | None, settings: Settings) -> dict[str, Any]:
    """By `ROLE:NAME`, in the types that the user tower trained on."""
    if not context:
        return {}
    roles = settings.context_roles
    known = [name for names in roles.values() for name in names]
    if unknown := [name for name in context if name not in known]:
        raise InputError(
            f"context: the user tower has no column {unknown[0]!r:.60}. "
            f"It reads {', '.join(known) or 'none'}; see events.context and the users table."
        )
    return {
        f"{role}:{name}": _cell(f"context.{name}", role, context[name])
        for role, names in roles.items()
        for name in names
        if name in context
    }


def _cell(name: str, role: str, value: Any) -> Any:
    if value is None:
        return None
    if role == "numeric":
        if not isinstance(value, Real) or abs(value) > 1e300:  # type: ignore[operator]
            refuse(name, value, "a number")
        return float(value)
    many = role == "categorical" and isinstance(value, list | tuple)
    values = value if many else [value]
    texts = [str(one) if isinstance(one, Real | np.bool_) else one for one in values]
    if not all(isinstance(text, str) for text in texts):
        refuse(name, value, "text")
    texts = as_labels(checked_ids(name, texts))
    return texts if role == "categorical" else texts[0]
