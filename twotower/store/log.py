"""The append-only release log. Each entry has the whole state, so readers need only the last."""

import getpass
import logging
import socket
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from twotower.errors import DamagedError
from twotower.store.objects import Listing, Objects
from twotower.times import now

Action = Literal["promote", "rollback", "resume", "prune", "canary"]
UPDATES = "updates"
"""The folder of log/ with the entries of `version.updates`. Its name sorts after any number."""


class Canary(BaseModel, frozen=True):
    version: str
    share: float
    """Of the users."""

    def __str__(self) -> str:
        return f"{self.version}, for {100 * self.share:g}% of the users"


class Entry(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """What happened, and the state that it left. The default is the state of an empty store."""

    number: int = 0
    action: Action | None = None
    at: datetime | None = None
    by: str = ""
    reason: str = ""
    forced: bool = False
    was: str | None = None
    """The version that was live before this entry."""

    live: str | None = None
    canary: Canary | None = None
    last_canary: tuple[str, datetime] | None = None
    """The last canary that ended, and when. Prune's grace counts from then."""
    targets: list[str] = []
    """The versions that rollbacks lead to, the next one last."""
    retired: dict[str, datetime] = {}
    """When each version that was live, and is not pruned, left service."""
    newest: tuple[datetime, datetime] | None = None
    """The newest `version.plan.Night` whose towers have ever been live."""
    on_hold: bool = Field(default=False, validation_alias="held", serialization_alias="held")
    """Since a rollback, nobody has resumed. No new towers go live automatically."""
    rolled_back: bool = False
    """No new towers have gone live since the last rollback."""
    being_pruned: list[str] = Field(
        default=[], validation_alias="doomed", serialization_alias="doomed"
    )
    """Versions that prune has claimed, and may still be deleting."""

    @property
    def served(self) -> list[str]:
        """The live version, and any canary."""
        return [name for name in (self.live, self.canary and self.canary.version) if name]

    def successor(self, action: Action, reason: str, **changes: Any) -> "Entry":
        """The next entry: this state, with some changes."""
        event = {
            "number": self.number + 1,
            "action": action,
            "at": now(),
            "by": author(),
            "reason": reason,
            "forced": False,
            "was": self.live,
        }
        retired = dict(changes.pop("retired", self.retired))
        if (live := changes.get("live", self.live)) != self.live:
            retired.pop(live, None)
            retired |= {self.live: now()} if self.live else {}
        if self.canary and not changes.get("canary", self.canary):
            changes["last_canary"] = self.canary.version, now()
        return self.model_copy(update=event | changes | {"retired": retired})


def author() -> str:
    """Who runs this process, and where."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user id often has no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


def _name(number: int) -> str:
    return f"{number:010d}.json"


def _last(names: Listing) -> int:
    stems = [name.removesuffix(".json") for name in names]
    return max((int(stem) for stem in stems if stem.isdigit()), default=0)


class Log:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._last_seen = 0

    def news(self) -> Listing:
        """The last entries of releases and updates, in one request. Any new one changes them."""
        return self._objects.listing("log", after=_name(max(0, self._last_seen - 1)))

    def head(self) -> Entry:
        """The last entry."""
        self._last_seen = number = _last(self.news()) or _last(self._objects.listing("log"))
        return self.entry(number) if number else Entry()

    def live(self) -> str | None:
        return self.head().live

    def entry(self, number: int) -> Entry:
        with suppress(ValidationError):
            entry = Entry.model_validate_json(self._objects.get(f"log/{_name(number)}") or b"")
            if entry.number == number:  # under another's name, its successor could never be written
                return entry
        raise DamagedError(
            f"{self._objects.location}/log/{_name(number)}: this log entry is missing or damaged.\n"
            "Restore it from a backup, or delete it if it is the last."
        )

    def entry_if_intact(self, number: int) -> Entry | None:
        """Entries before the last are only history, so a damaged one is named and passed over."""
        try:
            return self.entry(number)
        except DamagedError as error:
            logging.getLogger("twotower").warning("%s", str(error).partition("\n")[0])
            return None

    def tail(self, count: int) -> list[Entry]:
        """The intact ones among the last entries."""
        last = self.head().number
        numbers = range(max(1, last - count + 1), last + 1)
        return [entry for entry in map(self.entry_if_intact, numbers) if entry]

    def append(self, entry: Entry) -> bool:
        """Write the successor of the last entry. The write is create-only.

        False means that another writer came first. Read the last entry again, and decide anew.
        """
        content = entry.model_dump_json(indent=1).encode()
        return self._objects.create(f"log/{_name(entry.number)}", content)
