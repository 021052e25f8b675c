"""The checks for bad input: sharp changes from what the live version was built on.

`limit` is `[gate] shift`, the share by which a figure may move.
"""

from collections.abc import Callable

import numpy as np

from twotower.times import to_micros
from twotower.version.manifest import Manifest
from twotower.version.stats import DUPLICATE, GUEST, ColumnStats, EventStats, PrepareStats
from twotower.version.verdict import Check

FEW = 10  # counts below this move by chance alone
# Withdrawing a fifth of the items may well withdraw far more than a fifth of the events.
UNLISTED_FACTOR = 3
COMMON = 0.02  # a share of the items that does not all but vanish by chance


def catalog_checks(new: PrepareStats, live: PrepareStats, limit: float) -> list[Check]:
    items, live_items = new.catalog.items, live.catalog.items
    size = Check(
        name="catalogue size",
        passed=live_items - items <= max(limit * live_items, FEW),
        message=f"{items:,} items; the live version has {live_items:,}",
    )
    filled = _fallen(new, live, lambda column: column.filled_share, "filled", limit)
    # A flag such as "on sale" moves freely, so no fall short of its near-disappearance counts.
    true = _fallen(new, live, lambda column: column.true_share, "true, or not 0,", limit=1)
    return [
        size,
        Check(name="filled columns", passed=not filled, message=filled or "none fell sharply"),
        Check(name="filter columns", passed=not true, message=true or "none fell sharply"),
    ]


def history(new: Manifest, live: Manifest, still_known: np.ndarray, limit: float) -> Check:
    """A log of only the last days, or with other user ids, can pass every check of recall.

    `still_known` says, for a sample of the live version's users, whether the new one has them.
    """
    ours, theirs = new.stats.prepare.events, live.stats.prepare.events
    # A log that keeps a fixed number of days rightly loses as many days as have passed since.
    elapsed = to_micros(new.plan.as_of) - to_micros(live.plan.as_of)
    allowed = limit + elapsed / max(1, theirs.last_time - theirs.first_time)
    # Versions of format 1 kept duplicates and guests among their events.
    once_kept = sum(ours.left_out.get(why, 0) for why in {DUPLICATE, GUEST} - set(theirs.left_out))
    counts = (theirs.count, ours.count + once_kept), (len(still_known), int(still_known.sum()))
    return Check(
        name="history",
        passed=all(before - now <= max(allowed * before, FEW) for before, now in counts),
        message=f"{ours.count:,} events; the live version has {theirs.count:,}. Of a sample of "
        f"{len(still_known):,} of its users, {still_known.sum():,} are still there",
    )


def _fallen(
    new: PrepareStats,
    live: PrepareStats,
    share_of: Callable[[ColumnStats], float | None],
    adjective: str,
    limit: float,
) -> str:
    """Describe each column whose share fell by more than `limit`, or to under a tenth."""
    earlier = {(column.role, column.name): share_of(column) for column in live.catalog.columns}
    found = []
    for column in new.catalog.columns:
        share, before = share_of(column), earlier.get((column.role, column.name))
        if share is None or before is None:
            continue
        if before - share > limit or (before >= COMMON and share < before / 10):
            found.append(
                f"{column.name} is {adjective} for {share:.1%} of items; "
                f"in the live version for {before:.1%}"
            )
    return "; ".join(dict.fromkeys(found))


def left_out(new: EventStats, live: EventStats, limit: float) -> Check:
    def shares(events: EventStats) -> tuple[float, float]:
        unusable = sum(n for why, n in events.left_out.items() if why not in (DUPLICATE, GUEST))
        rows = events.count + events.left_out.get(DUPLICATE, 0) + unusable
        return unusable / rows, 1 - events.on_listed_items / events.count

    (out, unlisted), (live_out, live_unlisted) = shares(new), shares(live)
    return Check(
        name="rows left out",
        passed=out - live_out <= limit / 2 and unlisted - live_unlisted <= UNLISTED_FACTOR * limit,
        message=f"{out:.1%} of events are left out, and {unlisted:.1%} are on items no longer "
        f"listed; in the live version {live_out:.1%} and {live_unlisted:.1%}",
    )
