"""From an id to its row and back, by binary search over a mapped table sorted by hash."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from twotower.errors import DamagedError
from twotower.serving.arrow import map_batches, write_table
from twotower.tables.values import as_ids

SEED = 42  # Spark's xxhash64


def write_ids(file: Path, keys: pa.ChunkedArray, ids: pa.ChunkedArray) -> None:
    """Half of each sorted key is enough, since a lookup compares the text anyway."""
    write_table(file, pa.table({"key": pc.shift_right(keys, 32).cast(pa.int32()), "id": ids}))


class Ids:
    def __init__(self, file: Path) -> None:
        [table] = map_batches(file)
        self._keys = table["key"].to_numpy()
        self._ids = table["id"]
        some = np.arange(len(self))[:: len(self) // 100 + 1]
        if not np.array_equal(self.rows(self.names(some)), some):
            raise DamagedError(f"{file}: the ids are not in the order of their rows.")

    def __len__(self) -> int:
        return len(self._keys)

    def names(self, rows: np.ndarray) -> list[str]:
        return self._ids.take(rows).to_numpy(zero_copy_only=False).tolist()

    def rows(self, ids: list[str]) -> np.ndarray:
        """Each id's row, or -1. A repeated id is looked up once."""
        distinct = list(dict.fromkeys(ids))
        rows = self._find(distinct)
        if len(missed := np.flatnonzero(rows < 0)):
            rows[missed] = self._find(as_ids([distinct[place] for place in missed.tolist()]))
        if len(distinct) == len(ids):
            return rows
        found = dict(zip(distinct, rows.tolist(), strict=True))
        return np.fromiter(map(found.__getitem__, ids), np.int64, len(ids))

    def _find(self, ids: list[str]) -> np.ndarray:
        rows = np.full(len(ids), -1)
        if not ids or not len(self):
            return rows
        hashes = [xxhash.xxh64_intdigest(text.encode(), SEED) >> 32 for text in ids]
        keys = np.array(hashes, np.uint32).view(np.int32)
        texts = np.array(ids, object)
        pending = keys.argsort()  # in order, the searches share their pages
        places = self._keys.searchsorted(keys[pending])
        while True:
            same = (places < len(self)) & (self._keys.take(places, mode="clip") == keys[pending])
            pending, places = pending[same], places[same]
            found = self._ids.take(places).to_numpy(zero_copy_only=False) == texts[pending]
            rows[pending[found]] = places[found]
            if found.all():
                return rows
            pending, places = pending[~found], places[~found] + 1
