"""Which checks of its input a candidate faces.

Input is judged by what its own log shows, and by the days, users and items that it has in common
with the live version's. A difference that the config asks for is no sign of bad input.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from twotower.errors import TooNewError
from twotower.release.checks import catalog, new_days, past
from twotower.release.checks.evidence import Evidence, LogSpan
from twotower.release.checks.project import same_catalog, same_project
from twotower.release.decision import is_overtaken
from twotower.serving.version import Version
from twotower.version.plan import Plan
from twotower.version.store import UNUSABLE, Store
from twotower.version.verdict import Check, Limits


def input_checks(store: Store, candidate: Version, live: str | None, limits: Limits) -> list[Check]:
    """None with nothing live, and none for a backfill: old data is fine then."""
    plan = store.plan_if_usable(live)
    if not plan or plan.as_of > candidate.plan.as_of:
        return []
    try:
        earlier = Evidence.of(store, plan.version)
    except UNUSABLE:
        message = f"The tables of {live} are damaged, so the input is not compared with its."
        return [Check(name="input", passed=None, message=message)]
    verdict = store.verdict(plan.version)
    new = Evidence.of(store, candidate.name)
    nights = list(_nights_in(store))
    return compare(new, earlier, verdict.checks if verdict else [], nights, limits)


def _nights_in(store: Store) -> Iterator[LogSpan]:
    for name in store.names():
        with suppress(*UNUSABLE, TooNewError):
            manifest = store.manifest(name)
            yield LogSpan.of(manifest.plan, manifest.stats)


def compare(
    new: Evidence, live: Evidence, live_checks: list[Check], nights: list[LogSpan], limits: Limits
) -> list[Check]:
    """`live_checks` are those that the live version faced. `nights` include the refused ones."""
    lag = _accepted_lag(live, live_checks)
    if new.plan.night != live.plan.night:
        same_types = new.plan.spec.types.names == live.plan.spec.types.names
        same_rows = same_types and _same_rows(new.plan, live.plan)
        same_users = same_rows and _same_user(new.plan, live.plan)
        # In a long stall, tonight's own median day is one of stray events.
        log = replace(new, expected_users=live.usual_users) if same_users else new
        nights = [night for night in nights if live.as_of <= night.as_of < new.as_of]
        checks = [
            new_days.last_day(log, max(lag, limits.lag_hours), limits.shift),
            new_days.rows_left_out(new, live, same_users, limits.shift),
            same_project(new, live, same_rows),
            *_checks_of_the_past(new, live, nights, limits.shift),
        ]
    else:  # a re-embed, which hands the lag on
        message = "The events are those of the live version."
        checks = [Check(name=new_days.LAST_DAY, passed=True, message=message, lag_hours=lag)]
        checks.append(same_catalog(new.items, live.items))
    # An overtaken catalogue never goes live; the re-embed that replaces it is checked instead.
    if not is_overtaken(new.plan, live.plan):
        checks += _checks_of_the_catalog(new, live, limits.shift)
    return checks


def _accepted_lag(live: Evidence, checks: list[Check]) -> int:
    """A version whose lag was never judged, such as a store's first, sets it."""
    lags = (check.lag_hours for check in checks if check.lag_hours is not None)
    return next(lags, new_days.lag_hours(live))


def _same_rows(new: Plan, live: Plan) -> bool:
    """Whether both configs keep the same rows of a log, at the same times, and of some type."""
    ours, theirs = new.spec.towers.events, live.spec.towers.events
    names = "where", "time", "time_format", "timezone"
    return (
        all(getattr(ours, name) == getattr(theirs, name) for name in names)
        and (not ours.type or (ours.type == theirs.type and bool(ours.types.keys() & theirs.types)))
        and bool(new.inputs.catalog) == bool(live.inputs.catalog)
    )


def _same_user(new: Plan, live: Plan) -> bool:
    return new.spec.towers.events.user == live.spec.towers.events.user


def _checks_of_the_past(
    new: Evidence, live: Evidence, nights: list[LogSpan], shift: float
) -> list[Check]:
    if not (_same_rows(new.plan, live.plan) and _same_user(new.plan, live.plan)):
        return []
    new, live = new.as_read_by(live), live.as_read_by(new)
    if not (len(new.events) and len(live.events)):
        return []
    latest_start = past.latest_start(new, live, nights, shift)
    both = past.Overlap.of(new, live, latest_start)
    checks = [
        past.history(new, live, latest_start),
        new_days.missing_days(new, live, nights),
        past.known_users(both, shift),
        past.returning_users(both),
    ]
    if new.plan.spec.towers.events.item == live.plan.spec.towers.events.item:
        types = new.shared_types(live).names
        checks += [past.past_days(both, shift), past.known_items(both, types, shift)]
    return checks


def _checks_of_the_catalog(new: Evidence, live: Evidence, shift: float) -> list[Check]:
    ours, theirs = new.plan.spec, live.plan.spec
    has_catalogs = new.plan.inputs.catalog and live.plan.inputs.catalog
    if not has_catalogs or ours.towers.events.item != theirs.towers.events.item:
        return []
    checks = [
        catalog.catalog_size(new, live, shift),
        catalog.listed_items(new, live),
        catalog.filled_columns(new, live, shift),
    ]
    if (ours.decimal, ours.encoding) == (theirs.decimal, theirs.encoding):
        checks.append(catalog.filter_columns(new, live, shift))
    return checks
