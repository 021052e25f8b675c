"""Runs a version's item tower over the items that changes have added, edited or relisted."""

from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import find
from twotower.columns import LISTED, InputColumn, Role
from twotower.features.images import fetch_all
from twotower.features.pretrained import ImageEncoder, TextEncoder
from twotower.model.towers import ItemEncoder
from twotower.serving.version import Version
from twotower.version import files
from twotower.version.catalog import CatalogTable
from twotower.version.changes import (
    CHANGES,
    changed_feature,
    changed_listing,
    changes_in_force,
    changes_taken_over,
    latest,
    to_changes,
)
from twotower.version.ids import keys_of
from twotower.version.item_vectors import ITEM_VECTORS, to_item_vectors
from twotower.version.spec import Spec
from twotower.version.store import Store
from twotower.version.updates import Part, Update, Updates

BATCH = 8192


def embed_changed(store: Store, stored: Version, draft: Update) -> tuple[Part, Part]:
    """`Derived.embedded` and `Derived.restored`. Only what changed since the last is embedded."""
    updates, before = store.updates, draft.derived.get(stored.name)
    changes = changes_in_force(updates, draft, stored.plan)
    ids = _to_embed(changes, stored, before.revision if before else 0)
    if before and not len(ids):
        return before.embedded, before.restored
    embedded, restored = ITEM_VECTORS.empty_table(), CHANGES.empty_table()
    if len(ids):
        waiting = _left_out_by_build(updates, draft, stored, ids)
        embedded, restored = _embed(
            store, stored, ids, latest(pa.concat_tables([waiting, changes]))
        )
        restored = pa.concat_tables([restored, waiting.filter(pc.field("column") != LISTED)])
    if before:
        others = ~pc.field("item_id").isin(ids)
        embedded = pa.concat_tables([updates.table(before.embedded).filter(others), embedded])
        restored = pa.concat_tables([updates.table(before.restored).filter(others), restored])
    return updates.new_part(draft.number, embedded), updates.new_part(draft.number, restored)


def _to_embed(changes: pa.Table, stored: Version, after: int) -> pa.Array:
    """In the order of their rows. An id that the version lacks needs a change of `listed`."""
    features = pa.array([column.stored for column in stored.spec.towers.item_columns], pa.string())
    recent = changes.filter(pc.field("update") > after)
    edited = recent.filter(pc.field("column").isin(features))["item_id"].unique()
    decided = recent.filter(pc.field("column") == LISTED)["item_id"].unique()
    ids = pa.concat_arrays([edited, decided]).unique()
    rows = stored.items.rows_of(ids)
    is_indexed = (rows >= 0) & (find(stored.index.unlisted, rows) < 0)
    is_edited, is_decided = (
        np.asarray(pc.is_in(ids, some), bool) for some in (edited, changed_listing(changes)[0])
    )
    wanted = np.flatnonzero(np.where(is_indexed, is_edited, is_decided))
    return ids.take(wanted[rows[wanted].argsort(kind="stable")])


def _left_out_by_build(updates: Updates, draft: Update, stored: Version, ids: pa.Array) -> pa.Table:
    """A build has no row for an item that is not listed yet, and so drops its stock and price."""
    if not len(new := ids.filter(stored.items.rows_of(ids) < 0)):
        return CHANGES.empty_table()
    changes = updates.joined(draft.changes, CHANGES).filter(pc.field("item_id").isin(new))
    newest = max(stored.plan.catalog_times, default=0)
    return changes_taken_over(changes, stored.plan).filter(pc.field("time") > newest)


def _embed(
    store: Store, stored: Version, ids: pa.Array, changes: pa.Table
) -> tuple[pa.Table, pa.Table]:
    rows, spec = stored.items.rows_of(ids), stored.spec
    columns = {"key": pa.array(keys_of(ids.to_pylist())), "item_id": ids}
    unchanged: dict[InputColumn, np.ndarray] = {}
    for column in spec.towers.item_columns:
        changed_ids, values = changed_feature(changes, column)
        positions = pc.index_in(ids, changed_ids)
        columns[column.stored] = values.take(positions)
        unchanged[column] = np.asarray(positions.is_null(), bool) & (rows >= 0)
    is_relisted = find(stored.index.unlisted, rows) >= 0
    unchanged |= dict.fromkeys(spec.filter_columns, is_relisted)

    restored = [CHANGES.empty_table()]
    if needed := {column: mask for column, mask in unchanged.items() if mask.any()}:
        catalog = CatalogTable(
            store.fetch(stored.name, [files.CATALOG], by_size=True).folder / files.CATALOG
        )
        for column, mask in needed.items():
            old = catalog.values_at(column, rows[mask])
            if column.role is Role.FILTER:
                restored.append(to_changes(column.stored, ids.filter(mask), old, 0, 0))
            else:
                new = columns[column.stored]
                positions = np.where(mask, len(new) + mask.cumsum() - 1, np.arange(len(new)))
                columns[column.stored] = pa.concat_arrays([new, old.cast(new.type)]).take(positions)
    items = pa.record_batch(columns | _encoded(columns, spec))
    encoder = ItemEncoder(
        store.fetch(stored.name, [files.TOWERS], by_size=True).folder / files.TOWERS
    )
    vectors = [encoder.embed(items[first : first + BATCH]) for first in range(0, len(ids), BATCH)]
    return to_item_vectors(ids, np.concatenate(vectors)), pa.concat_tables(restored)


def _encoded(columns: dict[str, pa.Array], spec: Spec) -> dict[str, pa.Array]:
    """The pretrained encoders' vectors, of the same text and images as in the encode step."""
    found = {}
    for kind, pinned in spec.towers.encoders.items():
        cells = [columns[InputColumn(kind, name).stored] for name in spec.towers.item_names(kind)]
        blank = pa.repeat("", len(cells[0]))  # with it, a row of nulls still gives a value
        joined = pc.binary_join_element_wise(*cells, blank, " ", null_handling="skip")
        sources = pc.utf8_trim(joined, " ")
        distinct = [source for source in sources.unique().to_pylist() if source]
        vectors: list[np.ndarray | None] = []
        if distinct and kind is Role.TEXT:
            vectors, _ = TextEncoder(pinned.model, pinned.revision)(distinct)
        elif distinct:
            encoder = ImageEncoder(pinned.model, pinned.revision)
            vectors = list(
                chain.from_iterable(map(encoder, fetch_all(distinct, spec.image_folder)))
            )
        positions = pc.index_in(sources, pa.array(distinct, pa.string()))
        values = pa.array(vectors, pa.list_(pa.float32())).take(positions)
        found[InputColumn(Role.ENCODED, kind).stored] = values
    return found
