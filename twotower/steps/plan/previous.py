"""What a night takes from earlier versions: departed items, column types and a warm start."""

import logging
from datetime import datetime, timedelta

from twotower.config import Config
from twotower.version import files
from twotower.version.plan import CatalogState, Plan
from twotower.version.spec import Spec
from twotower.version.store import UNUSABLE, Store

log = logging.getLogger("twotower")


def previous_version(store: Store, as_of: datetime, catalog: CatalogState) -> Plan | None:
    """The live version, or if its catalogue is damaged or later than ours, the one before it.

    A backfill has none, so it builds the same whatever is live, and sees nothing of its future.
    """
    head = store.log.head()
    for name in filter(None, [head.live, *reversed(head.targets)]):
        try:
            plan = store.manifest(name).plan
            if plan.as_of > as_of:
                return None
            if not (catalog.snapshot and catalog.is_older_than(plan.catalog)):
                return store.fetch(name, [files.CATALOG]).manifest.plan
        except UNUSABLE as error:
            log.warning("Building without %s. %s", name, error)
    return None


def may_warm_start(store: Store, start: Plan, spec: Spec, as_of: datetime, config: Config) -> bool:
    """After a rollback or a refusal the live towers are in doubt, so training starts afresh."""
    head = store.log.head()
    if not (
        start.version == head.live
        and start.as_of < as_of < start.fresh_as_of + timedelta(days=config.train.fresh_days)
        and start.spec.towers == spec.towers
        and not head.rolled_back
        and not any(verdict.failed for verdict in store.verdicts_since(start.night.planned_at))
    ):
        return False
    try:
        store.fetch(start.version, files.FOR_WARM_START)
    except UNUSABLE as error:
        log.warning("Training from scratch. %s", error)
        return False
    return True
