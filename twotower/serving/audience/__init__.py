"""An item's audience: the users who are most likely to take it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from twotower.errors import InputError
from twotower.index.exact import NO_ROWS, top_positions
from twotower.serving.audience.events import AllEvents
from twotower.serving.audience.scores import score_users
from twotower.serving.request import EventType, Request
from twotower.serving.validation import checked_ids, ruling_out

if TYPE_CHECKING:
    from twotower.serving.version import Version

# Gathered on first use, so a reader that is never asked pays nothing. Each update makes a new
# Version, and an entry goes when its Version does.
_EVENTS: "WeakKeyDictionary[Version, AllEvents]" = WeakKeyDictionary()


@dataclass(frozen=True)
class Audience:
    version: str
    user_ids: list[str]
    """Best first."""
    scores: list[float]
    """Each user's estimated share of the item's next events, among the users who qualify."""
    update: int = 0
    """The number of the update that the answer holds, if there has been one."""

    def as_dict(self) -> dict[str, Any]:
        """For JSON. As in a `Result`, `update` is left out until there has been one."""
        return {name: value for name, value in vars(self).items() if name != "update" or value}


def find_audience(
    version: "Version",
    item_id: str,
    k: int = Request.k,
    exclude_seen: bool | Collection[EventType] | None = None,
) -> Audience:
    Request(k=k, exclude_seen=exclude_seen)  # both are checked as a request's are
    rules_out = ruling_out(exclude_seen, version.spec.exclude_seen, version.types)
    [row] = version.items.rows(checked_ids("item_id", [item_id]))
    if row < 0:
        raise InputError(
            f"item_id: version {version.name} has no item {item_id!r:.60}.\n"
            "Check the id, or add the item with `twotower update`."
        )
    if (events := _EVENTS.get(version)) is None:
        events = _EVENTS[version] = AllEvents(version)
    scores = score_users(events, version.beside, int(row), version.types, rules_out)
    best = top_positions(scores, int(k)) if k else NO_ROWS
    best = best[np.argsort(-scores[best], kind="stable")[:k]]
    ids = events.users.names(best)
    return Audience(version.name, ids, scores[best].tolist(), version.update.number)
