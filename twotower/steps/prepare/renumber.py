"""Carry a parent's sequences over to a new catalogue, whose rows are numbered differently."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from twotower.store.folder import Folder
from twotower.store.parts import parts, read_column


def renumber_sequences(parent: Path, version: Folder) -> int:
    """Write them, a part at a time, and return how many events are on listed items."""
    catalog = (version / "catalog").fetch()
    rows = new_rows(parent / "catalog", catalog)
    listed = read_column(catalog, "listed").to_numpy()
    on_listed = 0
    with (version / "sequences").writing() as target:
        for number, part in enumerate(parts(parent / "sequences")):
            table = part.read()
            old = table["items"].combine_chunks()
            items = rows[old.values.to_numpy()]
            on_listed += int(listed[items].sum())
            position = table.schema.get_field_index("items")
            renumbered = pa.ListArray.from_arrays(old.offsets, items, type=old.type)
            table = table.set_column(position, table.field(position), renumbered)
            pq.write_table(table, target / f"part-{number:05}.parquet")
    return on_listed


def new_rows(old: Path, new: Path) -> np.ndarray:
    """Each old row's row in the new catalogue, which holds every old item."""
    old_keys, new_keys = read_column(old, "key").to_numpy(), read_column(new, "key").to_numpy()
    rows = np.searchsorted(new_keys, old_keys).astype(np.int32)
    # Two ids may share a key. Then, and only then, their text is read to tell them apart.
    shared = new_keys[1:][new_keys[1:] == new_keys[:-1]]
    if len(shared):
        doubtful, rivals = (np.flatnonzero(np.isin(k, shared)) for k in (old_keys, new_keys))
        ids = read_column(old, "item_id").take(doubtful), read_column(new, "item_id").take(rivals)
        rows[doubtful] = rivals[pc.index_in(ids[0], ids[1].combine_chunks()).to_numpy()]
    return rows
