"""Tables of item vectors that updates derive for a version, in place of its stored ones.

`events` is how many of the updates' events are on the item.
"""

import numpy as np
import pyarrow as pa

ITEM_VECTORS = pa.schema(
    {"item_id": pa.string(), "vector": pa.list_(pa.float16()), "events": pa.int64()}
)


def to_item_vectors(
    ids: pa.Array, vectors: np.ndarray, events: np.ndarray | None = None
) -> pa.Table:
    offsets = np.arange(len(ids) + 1) * vectors.shape[1]
    lists = pa.ListArray.from_arrays(offsets, vectors.astype(np.float16).ravel())
    counts = np.zeros(len(ids), np.int64) if events is None else events
    return pa.table([ids, lists, counts], schema=ITEM_VECTORS)


def vectors_of(table: pa.Table, dim: int) -> np.ndarray:
    """float16 [items, dim]"""
    return table["vector"].combine_chunks().flatten().to_numpy().reshape(-1, dim)
