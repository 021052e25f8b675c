"""What a caller asks for and what comes back."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from twotower.config import Settings
from twotower.errors import InputError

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

    def __post_init__(self) -> None:
        if not isinstance(self.k, Integral) or isinstance(self.k, bool) or self.k < 0:
            refuse("k", self.k, "a whole number, 0 or more")
        for name in ("history", "times", "exclude"):
            value = getattr(self, name)
            wrong = str | bytes | Mapping if name == "exclude" else str | bytes | Mapping | set
            if value is not None and (
                isinstance(value, wrong) or not isinstance(value, Collection)
            ):
                refuse(name, value, "a list")
        for name in ("context", "where"):
            if not isinstance(getattr(self, name), Mapping | None):
                refuse(name, getattr(self, name), "a dict of columns")
        for name in ("exclude_seen", "exact"):
            if not isinstance(getattr(self, name), bool | np.bool_ | None):
                refuse(name, getattr(self, name), "true or false")
        if self.user_id is not None and self.history is not None:
            raise InputError("user_id and history: both are given. Give one of them.")
        events = 0 if self.history is None else len(self.history)
        if self.times is not None and len(self.times) != events:
            raise InputError(
                f"times: found {len(self.times)} for a history of {events}. Give one for each item."
            )


@dataclass(frozen=True)
class Result:
    version: str
    item_ids: list[str]
    """Best first."""
    scores: list[float]
    unknown_user: bool = False
    """The version has no such user_id, so this is the answer to an empty history."""
    unknown_items: list[str] = field(default_factory=list)
    """The ids in the history that the version does not know, and so skipped."""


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
    except UnicodeError as error:
        raise InputError(f"{name}: an id is not valid Unicode ({error.reason}).") from None
    return ids


def checked_context(context: Mapping[str, Any] | None, settings: Settings) -> dict[str, Any]:
    """By `ROLE:NAME`, in the types that the user tower trained on."""
    if not context:
        return {}
    roles = {"context": settings.events.context}
    if settings.users:
        roles |= {"categorical": settings.users.categorical, "numeric": settings.users.numeric}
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
        if not isinstance(value, Real) or abs(value) > 1e300:
            refuse(name, value, "a number")
        return float(value)
    many = role == "categorical" and isinstance(value, list | tuple)
    values = value if many else [value]
    # As Spark spells them when it reads such a column as text.
    texts = [str(one).lower() if isinstance(one, Integral | np.bool_) else one for one in values]
    if not all(isinstance(text, str) for text in texts):
        refuse(name, value, "text")
    texts = checked_ids(name, texts)
    return texts if role == "categorical" else texts[0]
