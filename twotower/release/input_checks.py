"""Which checks of its input a candidate faces."""

from contextlib import suppress

import numpy as np

from twotower.release.checks import inputs, last_day
from twotower.release.decision import is_overtaken
from twotower.serving.version import Version, open_version
from twotower.version.manifest import Manifest
from twotower.version.plan import Plan
from twotower.version.store import UNUSABLE, Store
from twotower.version.verdict import Check, Limits

SAMPLED_USERS = 2000
EARLIER_VERSIONS = 4  # whose logs show how late the input usually is


def input_checks(store: Store, candidate: Version, live: str | None, limits: Limits) -> list[Check]:
    new, old = store.manifest(candidate.name), store.plan_if_usable(live)
    if not old or old.as_of > new.plan.as_of:
        return []
    if not _same_types(old, new.plan):
        return _checks_across_types(store, new, live, limits.shift)
    try:
        return _input_checks(store, candidate, open_version(store, old.version), limits.shift)
    except UNUSABLE:
        return []


def _same_types(one: Plan, other: Plan) -> bool:
    ours, theirs = one.spec.towers.events, other.spec.towers.events
    return (ours.type, ours.types) == (theirs.type, theirs.types)


def _checks_across_types(
    store: Store, new: Manifest, live: str | None, limit: float
) -> list[Check]:
    """Other types rightly change which events are kept, but say nothing of the catalogue."""
    old = store.plan_if_usable(live)
    if (
        not old
        or _same_types(old, new.plan)
        or old.as_of > new.plan.as_of
        or is_overtaken(new.plan, old)
    ):
        return []
    return inputs.catalog_checks(
        new.stats.prepare, store.manifest(old.version).stats.prepare, limit
    )


def _input_checks(store: Store, candidate: Version, live: Version, limit: float) -> list[Check]:
    """A difference that the config asks for is no sign of bad input, and is not judged."""
    new, old = store.manifest(candidate.name), store.manifest(live.name)
    ours, theirs = candidate.spec.towers.events, live.spec.towers.events
    checks = []
    if ours.where == theirs.where:
        earlier = map(last_day.HourlyUsers.of, _with_predecessors(store, old))
        checks.append(last_day.last_day(last_day.HourlyUsers.of(new), earlier, limit))
        if (ours.user, ours.window_days) == (theirs.user, theirs.window_days):
            checks.append(inputs.history(new, old, _users_still_known(candidate, live), limit))
    # An overtaken catalogue never goes live; the re-embed that replaces it is checked instead.
    if not is_overtaken(new.plan, old.plan):
        checks += inputs.catalog_checks(new.stats.prepare, old.stats.prepare, limit)
        checks.append(inputs.left_out(new.stats.prepare.events, old.stats.prepare.events, limit))
    return checks


def _with_predecessors(store: Store, live: Manifest) -> list[Manifest]:
    manifests = [live]
    with suppress(*UNUSABLE):
        while len(manifests) < EARLIER_VERSIONS and (previous := manifests[-1].plan.catalog_base):
            manifests.append(store.manifest(previous))
    return manifests


def _users_still_known(candidate: Version, live: Version) -> np.ndarray:
    """For a sample of the live version's users with events: whether the candidate has them."""
    sample = range(min(SAMPLED_USERS, len(live.users)))  # they are in the order of their hashes
    active = np.flatnonzero([len(live.users.history(row).rows) for row in sample])
    return candidate.users.ids.rows(live.users.ids.names(active)) >= 0
