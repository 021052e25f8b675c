"""Release a version, towers and index together, by one write to the log."""

from dataclasses import dataclass
from typing import Literal

from twotower.errors import TwoTowerError
from twotower.run import Run
from twotower.steps.validate import judge
from twotower.store.log import Entry
from twotower.store.records import Plan
from twotower.store.releases import (
    brings_new_towers,
    live_plan,
    must_catch_up,
    obstacle,
    promotion,
    warn_of_older_catalog,
)


@dataclass(frozen=True)
class Outcome:
    version: str
    outcome: Literal["promoted", "kept", "refused"]
    reason: str = ""
    release: int | None = None
    """The number of the log entry that made the version live, if this very call wrote it."""


class OvertakenError(TwoTowerError):
    """Another release came first, and the newest towers and the newest catalogue are now apart.

    One re-embed joins them: of `towers`, or of the live version if that is None.
    """

    def __init__(self, version: str, live: str, towers: str | None) -> None:
        super().__init__(
            f"{version} was overtaken again: {live} went live while it was built, and "
            "releasing it would bring back older towers or an older catalogue. "
            "The live version is unchanged. Run again when fewer builds are under way."
        )
        self.towers = towers


def promote(run: Run, reason: str, by_hand: bool = False, force: bool = False) -> Outcome:
    store, plan = run.store, run.plan
    kept: str | None = None
    replaced: Plan | None = None
    written: Entry | None = None

    def decide(head: Entry) -> Entry | None:
        nonlocal kept, replaced, written
        kept, replaced, written = None, live_plan(store, head), None
        if head.live == plan.version:
            return None
        if not force:
            judge(run, head.live)
        kept = None if by_hand else obstacle(head, plan)
        if replaced and plan.version not in head.retired:
            _check_not_overtaken(plan, replaced, by_hand, blocked=kept is not None)
        if kept:
            return None
        store.check(plan.version)
        written = promotion(head, plan, reason, by_hand, force)
        return written

    if by_hand:
        from twotower.steps.validate.gate import check_integrity

        if not force:
            judge(run, store.log.live())  # first, so that a NaN model is refused by name
        check_integrity(store, plan.version)
    store.log.append(decide)
    if kept:
        return Outcome(plan.version, "kept", kept)
    if written is None:
        return Outcome(plan.version, "promoted", "it is live already")
    warn_of_older_catalog(plan, replaced)
    return Outcome(plan.version, "promoted", release=written.number)


def _check_not_overtaken(plan: Plan, live: Plan, by_hand: bool, blocked: bool) -> None:
    if brings_new_towers(plan):
        if not blocked and must_catch_up(plan, live):
            raise OvertakenError(plan.version, live.version, towers=plan.version)
    elif blocked and not by_hand and live.has_older_catalog_than(plan):
        # This re-embed's parent is gone, but the items that it withdraws must still go.
        raise OvertakenError(plan.version, live.version, towers=None)
