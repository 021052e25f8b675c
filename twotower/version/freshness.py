"""How fresh what a version serves is, under the last update, and whether a re-embed is due."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from twotower.times import from_micros, iso, now
from twotower.version.changes import changes_in_force
from twotower.version.manifest import Manifest
from twotower.version.store import Store
from twotower.version.updates import Update

# Past either, the changed items slow requests down, and a new index costs less than they do.
DUE_SHARE, DUE_BESIDE = 0.05, 100_000


@dataclass(frozen=True)
class Freshness:
    as_of: datetime
    """The version's. No update moves it, so its age says when a night last went live."""
    update: int
    stock_as_of: datetime | None
    """The last change, or when the catalogue's newest file was written, if there is either."""
    newest_event: datetime
    changed_items: int
    """How many items have changes that the version has not taken over."""
    reembed_due: str | None
    """The reason, if one is."""

    def as_dict(self) -> dict[str, Any]:
        """For JSON, with the ages as of now."""
        return vars(self) | {
            "as_of": iso(self.as_of),
            "age_seconds": age_seconds(self.as_of),
            "stock_as_of": self.stock_as_of and iso(self.stock_as_of),
            "stock_age_seconds": self.stock_as_of and age_seconds(self.stock_as_of),
            "newest_event": iso(self.newest_event),
            "event_age_seconds": age_seconds(self.newest_event),
        }


def age_seconds(moment: datetime) -> int:
    return round((now() - moment).total_seconds())


def freshness(manifest: Manifest, update: Update, changes: pa.Table) -> Freshness:
    """`changes` are those in force."""
    plan, stats = manifest.plan, manifest.stats.prepare
    stock = [*plan.catalog_times, *(part.last_time for part in update.changes)]
    newest = max([stats.events.last_time, *(part.last_time for part in update.events)])
    changed, derived = len(changes["item_id"].unique()), update.derived.get(plan.version)
    due = None
    if changed > DUE_SHARE * stats.catalog.items or (
        derived and derived.embedded.rows > DUE_BESIDE
    ):
        due = f"{changed:,} of its {stats.catalog.items:,} items have changed"
    for number, undone_by in update.undone.items():
        if number <= plan.taken_over.changes < undone_by:
            due = f"it has taken over update {number}, which has been taken back"
    return Freshness(
        as_of=plan.as_of,
        update=update.number,
        stock_as_of=from_micros(max(stock)).replace(microsecond=0) if stock else None,
        newest_event=from_micros(newest).replace(microsecond=0),
        changed_items=changed,
        reembed_due=due if plan.has_catalog else None,
    )


def current_freshness(store: Store, version: str) -> Freshness:
    manifest, updates = store.manifest(version), store.updates
    return updates.read(
        lambda head: freshness(manifest, head, changes_in_force(updates, head, manifest.plan))
    )
