"""A version as an update leaves it. The version's files stay mapped, and the changes lie over them.

An item that is new gets a row after the stored ones. One whose vector has changed is masked out of
the index, and searched beside it. Changed filter values replace the item's bit in each condition.
"""

from copy import copy

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import find
from twotower.columns import ColumnType, InputColumn, Role
from twotower.index.beside import Beside
from twotower.serving.filters import ChangedFilters
from twotower.serving.ranking.explore import FEW_EVENTS
from twotower.serving.version import Version
from twotower.version.changes import (
    CHANGES,
    changed_column,
    changed_listing,
    changes_in_force,
    latest,
)
from twotower.version.ids import ExtendedIds
from twotower.version.item_vectors import ITEM_VECTORS, vectors_of
from twotower.version.labels import ChangedLabels
from twotower.version.new_events import NewEvents
from twotower.version.updates import Update, Updates


def with_last_update(stored: Version, updates: Updates) -> Version:
    return updates.read(lambda update: with_update(stored, updates, update))


def with_update(stored: Version, updates: Updates, update: Update) -> Version:
    """The work follows the number of changed items, and not the catalogue or the events.

    Stock and histories need only the update. Vectors must have been derived for this very version,
    as they are for the live one. Any other keeps its stored vectors, and lacks the new items.
    """
    version = copy(stored)
    version.update, version.new_events = update, NewEvents(updates, update, stored.plan)
    version.now = max(stored.now, version.new_events.last_time or 0)
    changes, vectors = changes_in_force(updates, update, stored.plan), ITEM_VECTORS.empty_table()
    if derived := update.derived.get(stored.name):
        changes = latest(pa.concat_tables([updates.joined([derived.restored], CHANGES), changes]))
        vectors = updates.joined([derived.embedded, derived.moved], ITEM_VECTORS)
    version.changes = changes
    if len(changes) or len(vectors):
        _lay_over(version, changes, vectors)
    if derived and derived.fitted.rows:
        version.beside = _replaced(version, updates.table(derived.fitted))
    version.repeats = version.repeats and version.repeats.over(version.beside)
    version.ranker = version.ranker and version.ranker.over(version.vectors, version.categories)
    return version


def _replaced(version: Version, table: pa.Table) -> Beside:
    beside, rows = version.beside, version.items.rows_of(table["item_id"])
    vectors = beside.vectors.copy()
    vectors[find(beside.rows, rows)] = vectors_of(table, version.encoder.dim)
    return beside._replace(vectors=vectors)


def _lay_over(version: Version, changes: pa.Table, vectors: pa.Table) -> None:
    ids = vectors["item_id"].combine_chunks()
    version.items = items = ExtendedIds(version.items, ids)
    # Each row's last vector counts, since events move an item after the tower has embedded it.
    rows, last = np.unique(items.rows_of(ids)[::-1], return_index=True)
    vectors = vectors.take(len(ids) - 1 - last)
    beside = Beside(version.index.vectors, rows, vectors_of(vectors, version.encoder.dim))
    version.beside = version.alike = version.vectors = beside
    version.explored = rows[vectors["events"].to_numpy() > FEW_EVENTS]

    changed_ids = changes["item_id"].unique()
    changed_rows = items.rows_of(changed_ids)
    changes = changes.filter(pc.is_in(changes["item_id"], changed_ids.filter(changed_rows >= 0)))

    def rows_of(ids: pa.Array) -> np.ndarray:
        return changed_rows[pc.index_in(ids, changed_ids).to_numpy()]

    columns = {}
    for column in dict.fromkeys([*version.spec.filter_columns, *version.spec.labelled]):
        is_filter = column.role is Role.FILTER
        kind = version.filters.types[column.name] if is_filter else ColumnType.TEXT
        ids, values = changed_column(changes, column.stored, kind)
        order = (rows := rows_of(ids)).argsort()
        columns[column] = rows[order], values.take(order)
    ids, is_listed = changed_listing(changes)
    listing = rows_of(ids), is_listed
    version.filters = ChangedFilters(
        version.filters,
        {name: columns[InputColumn(Role.FILTER, name)] for name in version.spec.filters},
        beside.rows,
        _unlisted(version, beside.rows, *listing),
    )
    version.labels = {
        column.name: ChangedLabels(version.labels[column.name], *columns[column], len(items))
        for column in version.spec.labelled
    }


def _unlisted(
    version: Version, beside: np.ndarray, changed: np.ndarray, is_listed: np.ndarray
) -> np.ndarray:
    """The rows, in the index or beside it, that may not be returned."""
    was_unlisted = find(version.index.unlisted, beside) >= 0
    if version.plan.has_catalog:  # without one, an event is enough to list a new item
        was_unlisted |= beside >= len(version.index.vectors)
    return np.union1d(np.setdiff1d(beside[was_unlisted], changed[is_listed]), changed[~is_listed])
