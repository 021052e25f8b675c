"""What a night takes from earlier versions: departed items, column types and a warm start."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta

from twotower.columns import ColumnType
from twotower.config import Config
from twotower.version import files
from twotower.version.plan import CatalogState, Plan
from twotower.version.spec import Spec
from twotower.version.store import UNUSABLE, Store

log = logging.getLogger("twotower")


def is_backfill(store: Store, as_of: datetime) -> bool:
    live = store.plan_if_usable(store.log.live())
    return live is not None and live.as_of > as_of


def released_before(store: Store, as_of: datetime) -> list[Plan]:
    """The versions that are or were live and that a night may build on, newest first.

    A backfill has none, so it builds the same whatever is live, and sees nothing of its future.
    """
    if is_backfill(store, as_of):
        return []
    head = store.log.head()
    plans = [plan for plan in map(store.plan_if_usable, [head.live, *head.retired]) if plan]
    plans = [plan for plan in plans if plan.as_of <= as_of]
    return sorted(plans, key=lambda plan: (plan.night, plan.catalog.read_at), reverse=True)


def catalog_base(store: Store, released: list[Plan], catalog: CatalogState) -> Plan | None:
    """The newest intact catalogue that is not a later snapshot than ours.

    That is the live version's as a rule. After a rollback it is that of the version which was
    rolled back, since users may have taken items that only it listed.
    """
    for plan in released:
        if not (catalog.snapshot and catalog.is_older_than(plan.catalog)):
            try:
                return store.fetch(plan.version, [files.CATALOG]).manifest.plan
            except UNUSABLE as error:
                log.warning("Building without %s. %s", plan.version, error)
    return None


def filter_types_so_far(store: Store, released: list[Plan]) -> dict[str, ColumnType]:
    """Those of the live version, or if that is damaged, of the newest other."""
    live = store.log.live()
    for plan in sorted(released, key=lambda plan: plan.version != live):
        with suppress(*UNUSABLE):
            return store.filter_types(plan.version)
    return {}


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
