"""The update: serve changed catalogue rows and new events, with no training and no new index."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from typing import Literal

import pyarrow as pa

from twotower.config import Config
from twotower.config.inputs import Catalog
from twotower.errors import InputError
from twotower.release.checks.update import check_update
from twotower.serving.overlay import with_update
from twotower.serving.version import Version, open_version
from twotower.steps.plan.spec import with_columns_of
from twotower.tables.changes import read_changes
from twotower.tables.files import InputFile, check_unchanged, files_if_any
from twotower.times import checked_as_of, now, to_micros
from twotower.updates import facts
from twotower.updates.arrivals import find_arrivals
from twotower.updates.derive import derive_for, with_derived
from twotower.updates.parts import with_facts, without_update
from twotower.updates.retention import known_plans
from twotower.version.changes import CHANGES
from twotower.version.store import UNUSABLE, Store
from twotower.version.updates import UNDOABLE, Update
from twotower.version.verdict import Check


@dataclass(frozen=True)
class UpdateOutcome:
    outcome: Literal["updated", "unchanged", "refused", "undone"]
    version: str
    update: int
    """The number of the update that was made or taken back. Otherwise that of the last one."""
    items: int = 0
    """How many items it changes."""
    events: int = 0
    unknown_items: int = 0
    """How many of the items that it changes or has events of are not in the catalogue."""
    failed: list[Check] = field(default_factory=list)

    @property
    def refusal(self) -> str:
        lines = (f"  {check.name}: {check.message}" for check in self.failed)
        advice = "Correct or remove the file. If the change is real, run it again with --force."
        return "\n".join(["The update is refused, and nothing has changed.", *lines, advice])


def update(
    config: Config, file: str | None = None, as_of: datetime | None = None, force: bool = False
) -> UpdateOutcome:
    """`file` has changes to read in place of `[catalog] changes`. Events are read up to `as_of`."""
    as_of = checked_as_of(as_of) if as_of else now()
    given = None if file is None else files_if_any(file, as_of)
    if given == []:
        raise InputError(f"{file}: no such file, or it is empty.\nCheck the file of changes.")
    return _release(Store(config.store), partial(_read_inputs, config, given, as_of, force))


def undo(config: Config, number: int | None = None) -> UpdateOutcome:
    """Take back an update, by default the last one: see `without_update`. Later ones stay."""
    store = Store(config.store)
    if number is None:  # chosen once, so that an update which comes meanwhile is not the one
        number = max((each.number for each in store.updates.head().applied), default=None)
    return _release(store, partial(_take_back, number))


Drafting = Callable[[Store, Version, Update, Update], tuple[Update | None, UpdateOutcome]]
"""From the live version, the last update and a draft of the next, to what should be written."""


def _release(store: Store, drafting: Drafting) -> UpdateOutcome:
    """If another update or a release comes first, start again from that."""

    def attempt(stored: Version, head: Update) -> UpdateOutcome | None:
        # Versions remember the last update that they read, also once the updates were deleted.
        taken = () if head.number else known_plans(store).values()
        number = 1 + max([head.number, *(max(plan.taken_over) for plan in taken)])
        draft, outcome = drafting(store, stored, head, head.but(number=number))
        canary = store.log.head().canary
        if draft and canary and not draft.is_derived_for(canary.version):
            with suppress(*UNUSABLE):  # readers then leave its users on the live version
                draft = with_derived(store, opened(canary.version), draft)

        def is_current() -> bool:
            released = store.log.head()
            is_same = (released.live, released.canary) == (stored.name, canary)
            return is_same and store.updates.head() == head

        return outcome if draft is None or store.updates.append(draft, is_current) else None

    opened, outcome = lru_cache(2)(partial(open_version, store, by_size=True)), None
    while not outcome:
        with _unless_replaced(store) as live:
            outcome = store.updates.read(partial(attempt, opened(live)))
    with _unless_replaced(store) as live:
        derive_for(store, live)  # a release may have come in the last moment, or been killed
    return outcome


@contextmanager
def _unless_replaced(store: Store) -> Iterator[str]:
    """Yield the live version. Once it is replaced, prune may delete it, and any read may fail."""
    live = store.live()
    try:
        yield live
    except Exception:
        if store.live() == live:
            raise


def _read_inputs(
    config: Config,
    given: list[InputFile] | None,
    as_of: datetime,
    force: bool,
    store: Store,
    stored: Version,
    head: Update,
    draft: Update,
) -> tuple[Update | None, UpdateOutcome]:
    updates, at, manifest = store.updates, now(), store.manifest(stored.name)
    arrivals = find_arrivals(config, manifest, updates, head, as_of, given)
    unchanged = UpdateOutcome("unchanged", stored.name, head.number)
    if not (arrivals.change_files or arrivals.event_files):
        return None, unchanged
    before = with_update(stored, updates, head)
    # A file that is named holds now. One of a feed is as old as it is, and wins a tie.
    made_at = {
        file: to_micros(at) if given else min(file.time + 1, to_micros(at))
        for file in arrivals.change_files
    }
    changes = _new_changes(config, store, before, made_at, draft.number)
    guests = [*manifest.stats.prepare.events.guests, *(config.events.guests or ())]
    events = facts.new_events(arrivals.events, before, guests, draft.number)
    check_unchanged(arrivals.change_files)

    draft = draft.but(
        night_as_of=to_micros(stored.plan.as_of), overtaken_before=arrivals.overtaken_before
    )
    if arrivals.read != updates.joined([*filter(None, [head.files])], arrivals.read.schema):
        draft = draft.but(files=updates.new_part(draft.number, arrivals.read))
    if not (len(changes) or len(events)):
        has_read_more = draft.files != head.files or draft.night_as_of < head.night_as_of
        return draft if has_read_more else None, unchanged
    draft = with_derived(store, stored, with_facts(updates, draft, changes, events, at, force))
    after = with_update(stored, updates, draft)
    named = pa.chunked_array([*changes["item_id"].chunks, *events["item_id"].chunks], pa.string())
    unknown = int((after.items.rows_of(named.unique()) < 0).sum())
    made = draft.applied[-1]
    outcome = UpdateOutcome("updated", stored.name, made.number, made.items, made.events, unknown)
    if not force and (failed := check_update(before, after, changes, config.gate.shift)):
        return None, replace(outcome, outcome="refused", update=head.number, failed=failed)
    return draft, outcome


def _new_changes(
    config: Config, store: Store, live: Version, made_at: dict[InputFile, int], number: int
) -> pa.Table:
    if not made_at:
        return CHANGES.empty_table()
    source = with_columns_of(live.spec, _catalog_of(config))
    types = {name: kind for name, kind in live.filters.types.items() if kind}
    given = [
        (cells, time)
        for file, time in made_at.items()
        for cells in read_changes(file, source, types)
    ]
    earlier = store.updates.joined(live.update.changes, CHANGES)
    changes = facts.new_changes(given, earlier, live, number)
    today = files_if_any(source.path, now()) if config.catalog and source.path else []
    written = max([0, *live.plan.catalog_times, *(file.time for file in today)])
    return facts.without_repeated(changes, earlier, written, live.update)


def _catalog_of(config: Config) -> Catalog:
    """With no catalogue, a file of changes can still withdraw items."""
    return config.catalog or Catalog.model_construct(id=config.events.item)


def _take_back(
    number: int | None, store: Store, stored: Version, head: Update, draft: Update
) -> tuple[Update, UpdateOutcome]:
    if not (chosen := next((each for each in head.applied if each.number == number), None)):
        raise InputError(
            f"There is no update{f' {number}' if number is not None else ''} to take back. "
            f"`twotower status` lists the last {UNDOABLE}, which can be.\n"
            "Correct an older one with another file of changes."
        )
    draft = with_derived(store, stored, without_update(store.updates, draft, chosen))
    events = 0 if chosen.items else chosen.events
    return draft, UpdateOutcome("undone", stored.name, chosen.number, chosen.items, events)
