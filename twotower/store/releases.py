"""The rules of releasing: what may go live, what a rollback does, and what may be deleted."""

import logging
from contextlib import suppress
from datetime import timedelta

from twotower.config.operations import Prune
from twotower.errors import DamagedError, InputError, TwoTowerError
from twotower.store.log import Entry
from twotower.store.records import Plan
from twotower.store.store import MissingVersionError, Store
from twotower.times import iso, now

log = logging.getLogger("twotower")
HELD = "a rollback holds back new towers until `twotower resume` or a promotion by hand"


def live_plan(store: Store, head: Entry) -> Plan | None:
    """The live version's plan. A damaged version must not stand in the way of its successor."""
    with suppress(DamagedError, MissingVersionError):
        return store.manifest(head.live).plan if head.live else None
    return None


def brings_new_towers(plan: Plan) -> bool:
    return plan.kind == "nightly" or plan.catches_up


def must_catch_up(plan: Plan, live: Plan) -> bool:
    """Whether these are newer towers than the live ones, over an older catalogue."""
    return brings_new_towers(plan) and plan.night > live.night and plan.has_older_catalog_than(live)


def obstacle(head: Entry, plan: Plan) -> str | None:
    """Why this version may not go live automatically, if there is a reason."""
    if plan.version in head.retired:
        return "it was live before, and only `twotower promote` brings a version back"
    if not brings_new_towers(plan):
        return None if plan.parent == head.live else f"its parent {plan.parent} is no longer live"
    if head.newest and plan.as_of < head.newest[0]:
        return f"a newer as-of, {iso(head.newest[0])}, has been released"
    if head.newest and plan.night <= head.newest:
        return "these towers, or later ones of the same as-of, have been released"
    return HELD if head.held else None


def promotion(head: Entry, plan: Plan, reason: str, by_hand: bool, forced: bool) -> Entry:
    """The entry that makes a version live."""
    if plan.version in head.doomed:
        raise MissingVersionError(f"Version {plan.version} has been pruned.")
    targets = [*head.targets, head.live] if head.live else []
    return head.then(
        "promote",
        reason,
        forced=forced,
        live=plan.version,
        targets=[target for target in targets if target != plan.version],
        newest=max(plan.night, head.newest or plan.night),
        held=head.held and not by_hand,
        rolled_back=head.rolled_back and not brings_new_towers(plan),
    )


def warn_of_older_catalog(plan: Plan, replaced: Plan | None) -> None:
    if replaced and plan.has_older_catalog_than(replaced):
        log.warning(
            "This brings back an older catalogue (%s, in place of %s), with any items withdrawn "
            "since. `twotower reembed` puts today's under these towers, unless that is the very "
            "version which was rolled back: then correct the catalogue first.",
            iso(plan.catalog_time.replace(microsecond=0)),
            iso(replaced.catalog_time.replace(microsecond=0)),
        )


def rollback(store: Store, reason: str) -> Entry:
    """Make the version before the live one live again, and hold back new towers."""
    plans: list[Plan | None] = []

    def decide(head: Entry) -> Entry:
        if not head.targets:
            raise InputError(f"{store.location} has no earlier version to roll back to.")
        *rest, target = head.targets
        try:
            plans[:] = store.check(target).plan, live_plan(store, head)
        except TwoTowerError:
            # If the log has moved, prune took the target, and this entry is sure to lose.
            if store.log.head() == head:
                raise
        return head.then("rollback", reason, live=target, targets=rest, held=True, rolled_back=True)

    entry = store.log.append(decide)
    if plans[0]:
        warn_of_older_catalog(plans[0], plans[1])
    return entry


def resume(store: Store, reason: str) -> Entry:
    def decide(head: Entry) -> Entry | None:
        return head.then("resume", reason, held=False) if head.held else None

    return store.log.append(decide)


def prune_versions(store: Store, settings: Prune, spare: set[str], dry_run: bool) -> list[str]:
    """Delete the versions that nothing needs, and return their names.

    They are claimed in the log first, so a promotion or rollback that races with this either
    comes before the claim and is seen, or comes after it and sees it.
    """
    chosen: list[str] = []

    def decide(head: Entry) -> Entry | None:
        names = store.names()
        chosen[:] = _unneeded(store, head, settings, names, spare)
        if dry_run or set(chosen) <= set(head.doomed):
            return None
        return head.then(
            "prune",
            f"deletes {', '.join(chosen)}",
            doomed=list(chosen),
            targets=[name for name in head.targets if name not in chosen],
            retired={name: at for name, at in head.retired.items() if name not in chosen},
        )

    store.log.append(decide)
    for name in [] if dry_run else chosen:
        store.delete(name)
    return chosen


def _unneeded(
    store: Store, head: Entry, settings: Prune, names: list[str], spare: set[str]
) -> list[str]:
    needed: set[str | None] = {head.live, *spare, *head.targets[::-1][: settings.keep]}
    for building in store.runs.under_way():
        plan = store.runs.plan(building)
        needed |= {building, plan.parent, plan.previous} if plan else {building}
    cutoff = now() - timedelta(hours=settings.grace_hours)

    def is_due(name: str) -> bool:
        if name in head.retired:
            return head.retired[name] <= cutoff
        written = [at for _, at in store.objects.listing(f"versions/{name}").values()]
        return max(written, default=cutoff) <= cutoff

    return [n for n in names if n in head.doomed or (n not in needed and is_due(n))]
