"""For a re-embed: carry the events over to a new catalogue, whose rows are numbered anew."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from twotower.store.folder import Folder
from twotower.store.parts import parts
from twotower.version import files
from twotower.version.activity import renumber_recent_events
from twotower.version.catalog import CatalogTable
from twotower.version.sequences import Sequences


def renumber_events(old_version: Path, new_version: Folder) -> int:
    """Write them, a part at a time, and return how many events are on listed items."""
    catalog = CatalogTable((new_version / files.CATALOG).fetch())
    rows, listed = new_rows(CatalogTable(old_version / files.CATALOG), catalog), catalog.listed()
    on_listed = 0
    with (new_version / files.SEQUENCES).writing() as target:
        for number, part in enumerate(parts(old_version / files.SEQUENCES)):
            file = target / f"part-{number:05}.parquet"
            with pq.ParquetWriter(file, part.schema_arrow) as writer:
                for old in map(Sequences, part.iter_batches()):
                    items = rows[old.events().items]
                    on_listed += int(listed[items].sum())
                    writer.write_batch(old.with_items(items))
    with new_version.writing() as target:
        renumber_recent_events(old_version, target, rows)
    return on_listed


def new_rows(old: CatalogTable, new: CatalogTable) -> np.ndarray:
    """Each old row's row in the new catalogue, which holds every old item."""
    old_keys, new_keys = old.keys(), new.keys()
    rows = np.searchsorted(new_keys, old_keys).astype(np.int32)
    # Two ids may have the same key. Only then is their text read, to tell them apart.
    colliding = new_keys[1:][new_keys[1:] == new_keys[:-1]]
    if len(colliding):
        in_old, in_new = (np.flatnonzero(np.isin(keys, colliding)) for keys in (old_keys, new_keys))
        found = pc.index_in(old.ids().take(in_old), new.ids().take(in_new).combine_chunks())
        rows[in_old] = in_new[found.to_numpy()]
    return rows
