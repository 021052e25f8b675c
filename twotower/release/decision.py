"""The release decision: whether a version that passed the gate goes live.

A version has two halves, its towers and its catalogue, and an automatic release sets neither back.
Builds overlap, so a candidate may be ahead of the live version in one half and behind in the other.
Then neither is good enough, and one re-embed joins the newer halves: it catches up.

Nothing here reads or writes. `steps.promote` gathers the arguments and acts on the answer.
"""

from dataclasses import dataclass
from enum import Enum, auto

from twotower.store.log import Entry
from twotower.times import iso
from twotower.version.plan import Plan

ON_HOLD = (
    "a rollback holds back new towers: no night goes live until `twotower resume` "
    "or a promotion by hand"
)
CANARY_RUNS = (
    "a canary is running, and a new live version would spoil the comparison: no night or re-embed "
    "goes live until a promotion by hand, a rollback or a share of 0 ends it. Updates reach both"
)


class Mode(Enum):
    AUTOMATIC = auto()
    """A night or a re-embed, from the CLI or a DAG."""
    BY_HAND = auto()
    """`twotower promote`, which may go back to older towers."""
    BUILD_ONLY = auto()
    """`--no-promote`, or a DAG run with the Param `promote` off."""


@dataclass(frozen=True)
class Promote:
    """Make the candidate live."""


@dataclass(frozen=True)
class Keep:
    """Leave the log as it is. The candidate stays in the store."""

    reason: str


@dataclass(frozen=True)
class CatchUp:
    """Re-embed this version's towers over the newest catalogue, and decide about the result."""

    towers: str


Decision = Promote | Keep | CatchUp


def decide(candidate: Plan, head: Entry, live: Plan | None, mode: Mode) -> Decision:
    """`head` is the log's last entry. `live` is None if nothing is live, or if that is damaged."""
    if candidate.version == head.live:
        return Keep("it is live already")
    if mode is Mode.BUILD_ONLY:
        return Keep("it was built without promotion")
    if candidate.version in head.retired:
        if mode is Mode.BY_HAND:
            return Promote()
        return Keep("it was live before, and only `twotower promote` brings a version back")

    if mode is Mode.AUTOMATIC and head.canary:
        return Keep(CANARY_RUNS)
    if mode is Mode.AUTOMATIC and (objection := _objection_to_towers(candidate, head)):
        # These towers stay out, but the items that a re-embed withdraws must still go.
        if candidate.reembeds and live and live.catalog.is_older_than(candidate.catalog):
            return CatchUp(live.version)
        return Keep(objection)
    if live and is_overtaken(candidate, live):
        return CatchUp(candidate.version)
    return Promote()


def is_overtaken(candidate: Plan, live: Plan) -> bool:
    """Whether it has newer towers than the live version, over an older catalogue."""
    return candidate.night > live.night and candidate.catalog.is_older_than(live.catalog)


def _objection_to_towers(candidate: Plan, head: Entry) -> str | None:
    """Why the candidate's towers may not go live automatically, if there is a reason."""
    if candidate.reembeds and candidate.reembeds == head.live:
        return None
    if head.newest is None or candidate.night > head.newest:
        return ON_HOLD if head.on_hold else None
    if candidate.reembeds:
        return f"it re-embeds {candidate.reembeds}, which is no longer live"
    newest_as_of, _ = head.newest
    if candidate.as_of < newest_as_of:
        return f"a newer as-of, {iso(newest_as_of)}, has been released"
    return "these towers, or later ones of the same as-of, have been released"
