"""Where a version stands, for `twotower status` and the pages alike."""

from enum import StrEnum

from twotower.store.log import Entry


class Status(StrEnum):
    LIVE = "live"
    CANARY = "canary"
    REPLACED = "replaced"
    """It was live until a promotion, and rollbacks lead back to it."""
    ROLLED_BACK = "rolled back"
    """A rollback took it out of service, or passed over it because it was damaged."""
    REFUSED = "refused by the gate"
    UNRELEASED = "not released"


def status_of(version: str, head: Entry, is_refused: bool) -> Status:
    """`head` is the log's last entry. A refusal counts only until the version is forced live."""
    if version == head.live:
        return Status.LIVE
    if version in head.served:
        return Status.CANARY
    if version in head.retired:
        return Status.REPLACED if version in head.targets else Status.ROLLED_BACK
    return Status.REFUSED if is_refused else Status.UNRELEASED
