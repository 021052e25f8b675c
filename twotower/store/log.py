"""The append-only release log. Each entry carries the whole state, so readers need the last."""

import getpass
import socket
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from twotower.errors import DamagedError
from twotower.store.objects import Objects
from twotower.times import now

Action = Literal["promote", "rollback", "resume", "prune"]


class Entry(BaseModel, frozen=True):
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
    targets: list[str] = []
    """Where rollbacks lead, the next one last."""
    retired: dict[str, datetime] = {}
    """When each version that was live, and is not pruned, left service."""
    newest: tuple[datetime, datetime] | None = None
    """The newest night ever released."""
    held: bool = False
    """A rollback is holding back new towers."""
    rolled_back: bool = False
    """No new towers went live since the last rollback."""
    doomed: list[str] = []
    """Versions that prune has claimed, and may still be deleting."""

    def then(self, action: Action, reason: str, **changes: Any) -> "Entry":
        """The entry that follows this one."""
        event = {
            "number": self.number + 1,
            "action": action,
            "at": now(),
            "by": f"{_user()}@{socket.gethostname()}",
            "reason": reason,
            "forced": False,
            "was": self.live,
        }
        retired = dict(changes.pop("retired", self.retired))
        if (live := changes.get("live", self.live)) != self.live:
            retired.pop(live, None)
            retired |= {self.live: now()} if self.live else {}
        return self.model_copy(update=event | changes | {"retired": retired})


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user id often has no name
        return "unknown"


def _name(number: int) -> str:
    return f"{number:010d}.json"


class Log:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._seen = 0

    def head(self) -> Entry:
        names = self._objects.listing("log", after=_name(max(0, self._seen - 1)))
        names = names or self._objects.listing("log")
        stems = [name.removesuffix(".json") for name in names]
        self._seen = number = max((int(stem) for stem in stems if stem.isdigit()), default=0)
        return self.entry(number) if number else Entry()

    def live(self) -> str | None:
        return self.head().live

    def entry(self, number: int) -> Entry:
        try:
            return Entry.model_validate_json(self._objects.get(f"log/{_name(number)}") or b"")
        except ValidationError as error:
            raise DamagedError(
                f"{self._objects.location}/log/{_name(number)}: this log entry is damaged.\n"
                "Restore it from a backup, or delete it if it is the last."
            ) from error

    def tail(self, count: int) -> list[Entry]:
        last = self.head().number
        return [self.entry(number) for number in range(max(1, last - count + 1), last + 1)]

    def append(self, decide: Callable[[Entry], Entry | None]) -> Entry:
        """Append what `decide` makes of the last entry, if anything. Return the last entry.

        The write is create-only, so of two writers one loses; it rereads and decides again.
        """
        while True:
            head = self.head()
            entry = decide(head)
            if entry is None:
                return head
            content = entry.model_dump_json(indent=1).encode()
            if self._objects.create(f"log/{_name(entry.number)}", content):
                return entry
