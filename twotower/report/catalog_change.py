"""Which items a re-embed added and removed."""

from contextlib import suppress

import numpy as np
from pydantic import BaseModel, ValidationError

from twotower.columns import InputColumn, Role
from twotower.version import files
from twotower.version.catalog import CatalogTable
from twotower.version.plan import Plan
from twotower.version.store import UNUSABLE, Store

NAMED_ITEMS, TITLE_LENGTH = 10, 200


class NamedItem(BaseModel, frozen=True):
    id: str
    title: str


class Items(BaseModel, frozen=True):
    count: int
    named: list[NamedItem]
    """A few of them. Rows are in the order of hashes, so these are a random sample."""


class CatalogChange(BaseModel, frozen=True):
    added: Items
    removed: Items


def catalog_change(store: Store, plan: Plan) -> CatalogChange | None:
    """It is kept beside the page, since the version that was re-embedded is pruned first."""
    if plan.reembeds is None:
        return None
    with suppress(ValidationError):
        return CatalogChange.model_validate_json(store.reports.changes(plan.version) or b"")
    try:
        before, after = (_table(store, name) for name in (plan.reembeds, plan.version))
    except UNUSABLE:
        return None
    texts = plan.spec.towers.item_names(Role.TEXT)
    title = InputColumn(Role.TEXT, texts[0]) if texts else None
    change = CatalogChange(
        added=_only_in(after, before, title), removed=_only_in(before, after, title)
    )
    store.reports.put_changes(plan.version, change.model_dump_json().encode())
    return change


def _table(store: Store, version: str) -> CatalogTable:
    return CatalogTable(store.fetch(version, [files.CATALOG]).folder / files.CATALOG)


def _only_in(one: CatalogTable, other: CatalogTable, title: InputColumn | None) -> Items:
    """The items that one table lists and the other does not. Both are sorted by key."""
    keys, others = one.keys(), other.keys()[other.listed()]
    in_other = others.take(others.searchsorted(keys), mode="clip") == keys
    rows = np.flatnonzero(one.listed() & ~in_other)
    some = rows[:NAMED_ITEMS]
    ids = one.ids().take(some).to_pylist() if len(some) else []
    titles = one.values_at(title, some).to_pylist() if title else [None] * len(some)
    pairs = sorted(zip(ids, titles, strict=True), key=lambda pair: pair[0])
    named = [NamedItem(id=i[:TITLE_LENGTH], title=(t or "")[:TITLE_LENGTH]) for i, t in pairs]
    return Items(count=len(rows), named=named)
