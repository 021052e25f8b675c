"""Which versions prune may delete, and how it does so safely beside other writers."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import timedelta

from twotower.config.operations import Prune
from twotower.errors import DamagedError
from twotower.store.log import Entry
from twotower.times import now
from twotower.version.files import FOR_SERVING
from twotower.version.store import UNUSABLE, Store


def prune_versions(
    store: Store, settings: Prune, spared: Collection[str], dry_run: bool
) -> list[str]:
    """Delete the versions that nothing needs, and return their names.

    They are claimed in the log first. So a promotion or rollback that races with this either comes
    before the claim and is seen, or comes after it and sees the claim.
    """
    while True:
        head, names = store.log.head(), store.names()
        chosen = _unneeded(store, head, settings, names, spared)
        # Reading all of the live version takes seconds, so that waits until there is work to do.
        if names and not _passes(store.check if chosen else store.check_sizes, head.live):
            if store.log.head() != head:
                continue
            raise _nothing_live(store, head)
        if dry_run:
            return chosen
        if set(chosen) <= set(head.being_pruned) or store.log.append(_claim(head, chosen)):
            for name in chosen:
                store.delete(name)
            return chosen


def _passes(check: Callable[[str, Collection[str]], object], version: str | None) -> bool:
    """Whether the files that a reader needs pass one of the store's checks."""
    with suppress(*UNUSABLE):
        return version is not None and bool(check(version, FOR_SERVING))
    return False


def _nothing_live(store: Store, head: Entry) -> DamagedError:
    """With no live version to go by, any version may be the one that readers need."""
    if head.live:
        return DamagedError(
            f"{store.path(head.live)}: the live version is missing or damaged, so nothing is "
            "pruned.\nRestore it, roll back, or run a night."
        )
    return DamagedError(
        f"{store.location} has versions and no release log, so nothing is pruned.\n"
        "Restore log/ from a backup, or release a version with `twotower promote`."
    )


def _claim(head: Entry, names: list[str]) -> Entry:
    return head.successor(
        "prune",
        f"deletes {', '.join(names)}",
        being_pruned=names,
        targets=[name for name in head.targets if name not in names],
        retired={name: at for name, at in head.retired.items() if name not in names},
    )


def _unneeded(
    store: Store, head: Entry, settings: Prune, names: list[str], spared: Collection[str]
) -> list[str]:
    needed, intact_targets = {*head.served, *spared}, 0
    for target in reversed(head.targets):  # a damaged one may be restored, and takes no place
        if intact_targets < settings.keep:
            needed.add(target)
            intact_targets += _passes(store.check_sizes, target)
    for building in store.runs.under_way():
        plan = store.runs.plan(building)
        needed |= {building, *(plan.builds_on if plan else ())}
    cutoff = now() - timedelta(hours=settings.grace_hours)

    def is_past_grace(name: str) -> bool:
        if head.last_canary and head.last_canary[0] == name and head.last_canary[1] > cutoff:
            return False
        if name in head.retired:
            return head.retired[name] <= cutoff
        # A version from before the log's first entry may have been live under a log that was lost.
        first = store.log.entry_if_intact(1) if head.number else None
        times = [info.modified for info in store.objects.listing(f"versions/{name}").values()]
        return all(time <= cutoff for time in [*times, first and first.at] if time)

    return [n for n in names if n in head.being_pruned or (n not in needed and is_past_grace(n))]
