"""Moves items by the events since the night.

recent.py weighs the events, and pace.py forecasts popularity from them. placement.py gives a taste
to items that have none, and fitting.py fits the rising items to the users who take them now.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from twotower.arrays import find
from twotower.model.architecture import read_architecture
from twotower.serving.ranking.explore import FEW_EVENTS
from twotower.serving.version import Version
from twotower.times import to_micros
from twotower.updates import fitting
from twotower.updates.pace import trend
from twotower.updates.placement import placed, placing_events
from twotower.updates.recent import WeightedEvents, that_count
from twotower.updates.takers import Timelines, timelines
from twotower.version import files
from twotower.version.item_vectors import ITEM_VECTORS, to_item_vectors

MIN_RISE = 0.1  # as a share of what the night expected of an item
MAX_EVENTS = 1_000_000
MAX_MOVED = 20_000
"""Every request scores all of them. The tenth that rises most, and items that events create,
are kept even beyond it."""


@dataclass
class Moved:
    """The items that get a new vector."""

    rows: np.ndarray
    """Ascending. An item that only events name has a row beyond the version's."""
    vectors: np.ndarray
    """float32 [items, dim]"""
    is_featureless: np.ndarray
    night: np.ndarray
    """The share of the events that the night expected of each."""
    rise: np.ndarray
    """What `pace.trend` adds to that."""


def moved_items(version: Version) -> tuple[pa.Table, pa.Table]:
    """`Derived.moved` and `Derived.fitted`.

    `version` has the update's changes and events, and the vectors from the item tower.
    """
    none = ITEM_VECTORS.empty_table()
    if not version.new_events:
        return none, none
    table = version.new_events.newest(MAX_EVENTS)
    # With no catalogue, an item exists only through its events, however long ago those were.
    named = table if version.plan.has_catalog else version.new_events.all(["item_id"])
    item_ids, counts, rows = _named_items(version, named)
    user_ids = table["user_id"].unique()
    events = that_count(table, user_ids, item_ids, version.types)
    is_timely = events.times >= to_micros(version.plan.as_of)  # a late event is no news

    # The last dimension is `scale * log(share / floor)`, as `training.popularity` writes it.
    model, size = read_architecture(version.folder / files.TOWERS), len(version.index.vectors)
    scale, floor = model.item_popularity_scale, model.item_popularity_smoothing / size
    is_new = rows >= len(version.items)
    popularity = version.vectors.take(np.where(is_new, 0, rows), axis=0)[:, -1] * ~is_new
    night = floor * np.exp(popularity.astype(np.float64) / scale)
    rise = trend(events.take(is_timely), night, size)
    is_featureless = np.zeros(len(rows), bool)
    if not version.spec.towers.item_columns:  # the tower then knows only the items with events
        is_featureless = version.users.event_counts(size + 1).take(rows, mode="clip") == 0

    by_need = np.lexsort([-rise, counts <= FEW_EVENTS, ~is_new])
    rising = np.argsort(-rise, kind="stable")[: MAX_MOVED // 10]
    kept = np.union1d(by_need[: max(MAX_MOVED, int(is_new.sum()))], rising)
    if len(kept) > MAX_MOVED // 10:  # then each one costs time, and a slight rise is not worth it
        kept = kept[(is_new | is_featureless | (rise > MIN_RISE * night))[kept]]
    if not len(kept):
        return none, none
    vectors = _vectors(version, rows[kept])
    vectors[is_featureless[kept]] = 0
    moved = Moved(rows[kept], vectors, is_featureless[kept], night[kept], rise[kept])

    is_placed = np.isin(np.arange(len(rows)), kept[moved.is_featureless])
    if len(chosen := placing_events(events, is_placed)):
        _place(version, moved, timelines(version, events, chosen, user_ids, rows), events, chosen)
    raised = moved.vectors.copy()
    raised[:, -1] = scale * np.log((moved.night + moved.rise) / floor)
    fitted = none
    if len(chosen := fitting.query_events(events, is_timely)):
        taken = timelines(version, events, chosen, user_ids, rows)
        fitted = to_item_vectors(
            item_ids.take(kept), _fitted(version, moved, taken, events.weights[chosen])
        )
    return to_item_vectors(item_ids.take(kept), raised, counts[kept]), fitted


def _named_items(version: Version, events: pa.Table) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Each item's id, number of events and row, by row. A catalogue must have the item."""
    ids, counts = pc.value_counts(events["item_id"]).flatten()
    rows = version.items.rows_of(ids)
    if not version.plan.has_catalog:
        rows[rows < 0] = len(version.items) + np.arange((rows < 0).sum())
    order = rows.argsort()[(rows < 0).sum() :]
    return ids.take(order), counts.to_numpy()[order], rows[order]


def _vectors(version: Version, rows: np.ndarray, moved: Moved | None = None) -> np.ndarray:
    """float32. Zeros for an item that has no vector yet."""
    is_known = rows < len(version.items)
    vectors = version.vectors.take(rows * is_known, axis=0).astype(np.float32)
    vectors[~is_known] = 0
    if moved:
        positions = find(moved.rows, rows)
        vectors[positions >= 0] = moved.vectors[positions[positions >= 0]]
    return vectors


def _place(
    version: Version, moved: Moved, taken: Timelines, events: WeightedEvents, chosen: np.ndarray
) -> None:
    tastes = placed(taken, events.weights[chosen], _vectors(version, taken.rows, moved)[:, :-1])
    positions = find(moved.rows, taken.rows)
    moved.vectors[positions[positions >= 0], :-1] = tastes[positions >= 0]


def _fitted(version: Version, moved: Moved, taken: Timelines, weights: np.ndarray) -> np.ndarray:
    """Each item goes from the night's vector to the fitted one as far as the trend outweighs it."""
    before, lengths = taken.before()
    queries = version.encoder.encode(
        _vectors(version, taken.rows, moved)[taken.items[before]],
        np.append(0, lengths.cumsum()),
        taken.times[before],
        taken.times[taken.chosen],
        types=taken.types[before],
    )
    items = find(moved.rows, taken.rows[taken.items[taken.chosen]])
    cells = np.maximum(items, 0), np.arange(len(items))
    votes = (weights * (items >= 0)).astype(np.float32)
    takers = csr_array((votes, cells), (len(moved.rows), len(queries)))
    shares = moved.night + moved.rise
    fitted = fitting.lifts(queries, takers, moved.vectors[:, :-1])
    fitted += np.log(shares, dtype=np.float32)[:, None] * fitting.scoring(
        queries, np.ones(len(queries))
    )
    fitted += fitting.night_level(queries, moved.vectors, moved.night)
    way = np.where(moved.is_featureless, 1, moved.rise / shares)[:, None].astype(np.float32)
    return moved.vectors + way * (fitted - moved.vectors)
