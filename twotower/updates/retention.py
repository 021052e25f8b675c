"""Drops the changes and events that no version needs any more."""

from contextlib import suppress

import pyarrow.compute as pc

from twotower.times import to_micros
from twotower.updates.parts import filtered
from twotower.version.plan import Plan
from twotower.version.store import UNUSABLE, Store
from twotower.version.updates import Update


def known_plans(store: Store) -> dict[str, Plan]:
    """Of every version that is intact or being built."""
    plans = {}
    for name in {*store.runs.under_way(), *store.names()}:
        with suppress(*UNUSABLE):
            plans[name] = store.plan(name)
    return plans


def prune_updates(store: Store) -> None:
    """An event goes once every version has read it.

    A change goes once every version has also read a catalogue that is newer than it. Until then the
    next build must make it again, and a rollback must not undo it.
    """

    def attempt(head: Update) -> bool:
        released, plans = store.log.head(), known_plans(store)
        if (
            not {released.live, *released.served, *released.targets} <= plans.keys()
        ):  # one may yet be restored
            return True
        update, time, all_plans = pc.field("update"), pc.field("time"), plans.values()
        changes = (update > min(plan.taken_over.changes for plan in all_plans)) | (
            time >= min(min(plan.catalog_times, default=0) for plan in all_plans)
        )
        events = (update > min(plan.taken_over.events for plan in all_plans)) | (
            time >= min(to_micros(plan.as_of) for plan in all_plans)
        )
        pruned = head.but(
            changes=filtered(store.updates, head.number + 1, head.changes, changes),
            events=filtered(store.updates, head.number + 1, head.events, events),
            derived={name: each for name, each in head.derived.items() if name in plans},
        )
        # Any new update deletes the leftovers, which may hold events too.
        is_done = pruned == head and not store.updates.leftovers(head)
        return is_done or store.updates.append(pruned.but(number=head.number + 1))

    while not store.updates.read(attempt):
        pass
