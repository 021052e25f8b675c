"""Promotion, rollback and resume, as entries of the release log."""

import logging

from twotower.errors import DamagedError, InputError, MissingVersionError
from twotower.release.decision import Mode
from twotower.store.log import Entry
from twotower.times import iso
from twotower.version import files
from twotower.version.plan import Plan
from twotower.version.store import UNUSABLE, Store

log = logging.getLogger("twotower")


def promotion(head: Entry, plan: Plan, reason: str, mode: Mode, forced: bool) -> Entry:
    """The entry that makes a version live."""
    if plan.version in head.being_pruned:
        raise MissingVersionError(f"Version {plan.version} has been pruned.")
    targets = [*head.targets, head.live] if head.live else []
    return head.successor(
        "promote",
        reason,
        forced=forced,
        live=plan.version,
        canary=None,
        targets=[target for target in targets if target != plan.version],
        newest=tuple(max(plan.night, head.newest or plan.night)),
        on_hold=head.on_hold and mode is not Mode.BY_HAND,
        rolled_back=head.rolled_back and plan.reembeds == head.live,
    )


def append_release(store: Store, entry: Entry) -> bool:
    """Write an entry that changes what is served, with the updates in force on its version.

    Their vectors are derived before, so that no reader lacks them, and again after, in case an
    update came in between.
    """
    version = entry.served[-1]  # a canary, since any other release ends that
    _derive_updates(store, version)
    if is_first := store.log.append(entry):
        _derive_updates(store, version)
    return is_first


def _derive_updates(store: Store, version: str) -> None:
    """A failure must not stop a rollback. Stock, withdrawals and histories hold all the same."""
    try:
        if not store.updates.head().is_derived_for(version):
            from twotower.updates.derive import derive_for  # it takes a moment to load

            derive_for(store, version)
    except Exception as error:  # an encoder may fail in any way, and so may files being pruned
        log.warning("%s lacks the items that updates have added. %s", version, error)


def rollback(store: Store, reason: str) -> Entry:
    """Make the last intact version before the live one live again, and hold back new towers.

    It ends a canary. It does no more if there is no earlier version, or that is the canary.
    """
    while True:
        head = store.log.head()
        target, damage = _last_intact_target(store, head)
        if head.canary and (target is None or target.version == head.canary.version):
            if store.log.append(entry := head.successor("canary", reason, canary=None)):
                return entry
            continue
        if target is None:
            if store.log.head() != head:  # prune took the targets while they were checked
                continue
            if damage:
                raise DamagedError("No rollback target is intact.\n" + "\n".join(damage))
            raise InputError(f"{store.location} has no earlier version to roll back to.")
        replaced = store.plan_if_usable(head.live)
        earlier = head.targets[: head.targets.index(target.version)]
        entry = head.successor(
            "rollback",
            reason,
            live=target.version,
            canary=None,
            targets=earlier,
            on_hold=True,
            rolled_back=True,
        )
        if append_release(store, entry):
            for message in damage:
                log.warning("Passed over a rollback target: %s", message)
            warn_of_older_catalog(target, replaced)
            return entry


def _last_intact_target(store: Store, head: Entry) -> tuple[Plan | None, list[str]]:
    """Also what is wrong with each target after it."""
    damage: list[str] = []
    for name in reversed(head.targets):
        try:
            return store.check(name, files.FOR_SERVING).plan, damage
        except UNUSABLE as error:
            damage.append(str(error).partition("\n")[0])
    return None, damage


def resume(store: Store, reason: str) -> Entry:
    """End a rollback's hold, if there is one."""
    while (head := store.log.head()).on_hold:
        store.log.append(head.successor("resume", reason, on_hold=False))
    return head


def warn_of_older_catalog(plan: Plan, replaced: Plan | None) -> None:
    if replaced and plan.catalog.is_older_than(replaced.catalog):
        log.warning(
            "This brings back an older catalogue (%s, in place of %s), with any items that were "
            "withdrawn since, other than by an update. To serve today's catalogue, run "
            "`twotower reembed`. If the fault was in that catalogue, correct it first.",
            iso(plan.catalog.time.replace(microsecond=0)),
            iso(replaced.catalog.time.replace(microsecond=0)),
        )
