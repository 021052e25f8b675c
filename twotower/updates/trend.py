"""Moves items by the events since the night."""

import numpy as np
import pyarrow as pa

from twotower.model.architecture import read_architecture
from twotower.serving.version import Version
from twotower.version import files
from twotower.version.item_vectors import ITEM_VECTORS, to_item_vectors


def moved_items(version: Version) -> pa.Table:
    """`version` has the update's changes and events, and the vectors from the item tower."""
    if not version.new_events:
        return ITEM_VECTORS.empty_table()
    ids, counts = version.new_events.all()["item_id"].value_counts().flatten()
    rows, counts = version.items.rows_of(ids), counts.to_numpy()
    if version.plan.has_catalog:
        ids, counts, rows = ids.filter(rows >= 0), counts[rows >= 0], rows[rows >= 0]
    vectors = version.vectors.take(np.maximum(rows, 0), axis=0) * (rows >= 0)[:, None]
    model = read_architecture(version.folder / files.TOWERS)
    share = counts / max(counts.sum(), 1) * len(version.items) / model.item_popularity_smoothing
    vectors[:, -1] = np.maximum(vectors[:, -1], model.item_popularity_scale * np.log1p(share))
    return to_item_vectors(ids, vectors, counts)
