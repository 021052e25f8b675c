"""The promote step: release towers and index together, by one write to the log."""

from dataclasses import dataclass
from typing import Literal

from twotower.release.actions import append_release, promotion, warn_of_older_catalog
from twotower.release.decision import CatchUp, Keep, Mode, decide
from twotower.run import Run
from twotower.steps.validate import validate_against


@dataclass(frozen=True)
class Outcome:
    version: str
    outcome: Literal["promoted", "kept", "refused"]
    reason: str = ""
    release: int | None = None
    """The number of the log entry that made the version live, if this very call wrote it."""


def promote(run: Run, reason: str, mode: Mode, force: bool = False) -> Outcome | CatchUp:
    """Act on the release decision. If another release comes first, judge and decide again."""
    store, plan = run.store, run.plan
    while True:
        head = store.log.head()
        if not force:
            validate_against(run, head.live)
        live = store.plan_if_usable(head.live)
        decision = decide(plan, head, live, mode)
        if isinstance(decision, CatchUp):
            return decision
        if isinstance(decision, Keep):
            is_live = head.live == plan.version
            ends_canary = is_live and head.canary and mode is Mode.BY_HAND
            if ends_canary and not store.log.append(head.successor("canary", reason, canary=None)):
                continue
            return Outcome(plan.version, "promoted" if is_live else "kept", decision.reason)

        store.check(plan.version)
        if mode is Mode.BY_HAND:  # the gate was overridden, or may have judged it long ago
            from twotower.release.gate import check_integrity

            check_integrity(store, plan.version)
        entry = promotion(head, plan, reason, mode, force)
        if append_release(store, entry):
            warn_of_older_catalog(plan, live)
            return Outcome(plan.version, "promoted", release=entry.number)
