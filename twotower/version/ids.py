"""items.arrow and users.arrow: from an id to its row and back, by binary search over its key."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from twotower.errors import DamagedError
from twotower.tables.values import as_ids
from twotower.version.arrow import map_batches, write_table

SEED = 42  # Spark's xxhash64


def keys_of(ids: list[str]) -> np.ndarray:
    hashes = [xxhash.xxh64_intdigest(text.encode(), SEED) for text in ids]
    return np.array(hashes, np.uint64).view(np.int64)


def write_ids(file: Path, keys: np.ndarray, ids: pa.ChunkedArray) -> None:
    """Half of each sorted key is enough, since a lookup compares the text anyway."""
    write_table(file, pa.table({"key": (keys >> 32).astype(np.int32), "id": ids}))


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
        # A caller may spell an id as their file did: 17850.0 for 17850.
        if len(missed := np.flatnonzero(rows < 0)):
            rows[missed] = self._find(as_ids([distinct[i] for i in missed.tolist()]))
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
        positions = self._keys.searchsorted(keys[pending])
        while True:
            same = (positions < len(self)) & (
                self._keys.take(positions, mode="clip") == keys[pending]
            )
            pending, positions = pending[same], positions[same]
            found = self._ids.take(positions).to_numpy(zero_copy_only=False) == texts[pending]
            rows[pending[found]] = positions[found]
            if found.all():
                return rows
            pending, positions = pending[~found], positions[~found] + 1
