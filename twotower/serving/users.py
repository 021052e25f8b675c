"""The users' histories and attributes as of the build, and the vectors made from histories."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from twotower.arrays import find
from twotower.index.exact import NO_ROWS
from twotower.model.towers import UserEncoder
from twotower.serving.arrow import map_batches
from twotower.serving.ids import Ids, write_ids
from twotower.store.parts import batches, read_column, read_schema

USER_IDS = "users.arrow"
HISTORIES = "histories.arrow"
TYPES = {"context": pa.string(), "categorical": pa.list_(pa.string()), "numeric": pa.float64()}
BATCH = 256  # histories through the user tower at a time


@dataclass(frozen=True)
class History:
    """What the user tower reads."""

    rows: np.ndarray = field(default_factory=lambda: NO_ROWS)
    times: np.ndarray | None = None
    context: dict[str, Any] = field(default_factory=dict)
    """By `ROLE:NAME`."""
    also: np.ndarray = field(default_factory=lambda: NO_ROWS)
    """Rows that the user had, of items first listed by a re-embed. They count only as seen."""


def write_users(folder: Path, sequences: Path, item_keys: np.ndarray) -> None:
    """Copy the sequences a batch at a time, so that the log's size never matters."""
    write_ids(folder / USER_IDS, read_column(sequences, "key"), read_column(sequences, "user_id"))
    stored = read_schema(sequences)
    names = ["items", "times"]
    names += [name for name in stored.names if name.startswith(("categorical:", "numeric:"))]
    schema = pa.schema([("also", pa.list_(pa.int32())), *map(stored.field, names)])
    with pa.ipc.new_file(str(folder / HISTORIES), schema) as writer:
        for batch in batches(sequences, ["strays", *names]):
            also = _listed(batch["strays"], item_keys)
            writer.write_batch(pa.record_batch([also, *batch.select(names).columns], schema=schema))


def _listed(strays: pa.ListArray, item_keys: np.ndarray) -> pa.ListArray:
    """Each user's keys as rows, as far as the catalogue has them by now."""
    rows = find(item_keys, strays.flatten().to_numpy()).astype(np.int32)
    owners = strays.value_parent_indices().to_numpy()[rows >= 0]
    return pa.ListArray.from_arrays(
        owners.searchsorted(np.arange(len(strays) + 1)), rows[rows >= 0]
    )


class Users:
    def __init__(self, folder: Path) -> None:
        self.ids = Ids(folder / USER_IDS)
        self._batches = map_batches(folder / HISTORIES)
        self._starts = [0, *accumulate(map(len, self._batches))]

    def __len__(self) -> int:
        return self._starts[-1]

    def find(self, user_id: str) -> History | None:
        [row] = self.ids.rows([user_id])
        return self.history(int(row)) if row >= 0 else None

    def history(self, row: int) -> History:
        number = bisect_right(self._starts, row) - 1
        batch, place = self._batches[number], row - self._starts[number]
        also, items, times, *attributes = (column[place] for column in batch.columns)
        names = batch.schema.names[3:]
        context = {name: cell.as_py() for name, cell in zip(names, attributes, strict=True)}
        return History(
            items.values.to_numpy(), times.values.to_numpy(), context, also.values.to_numpy()
        )


def user_vectors(
    encoder: UserEncoder, vectors: np.ndarray, histories: Sequence[History], at: Sequence[int]
) -> np.ndarray:
    """float32 [histories, dim]; `at` is each one's now."""
    users = np.empty((len(histories), encoder.dim), np.float32)
    for timed in (True, False):
        alike = [i for i, history in enumerate(histories) if (history.times is not None) == timed]
        for start in range(0, len(alike), BATCH):
            batch = alike[start : start + BATCH]
            now = np.array([at[i] for i in batch], np.int64)
            users[batch] = _encode(encoder, vectors, [histories[i] for i in batch], now)
    return users


def _encode(
    encoder: UserEncoder, vectors: np.ndarray, histories: list[History], at: np.ndarray
) -> np.ndarray:
    recent = slice(-encoder.max_history, None)
    rows = [history.rows[recent] for history in histories]
    times = [history.times[recent] for history in histories if history.times is not None]
    contexts = [history.context for history in histories]
    types = {name: TYPES[name.partition(":")[0]] for context in contexts for name in context}
    return encoder.encode(
        vectors.take(np.concatenate(rows), axis=0),
        np.array([0, *accumulate(map(len, rows))]),
        np.concatenate(times) if times else None,
        at,
        pa.RecordBatch.from_pylist(contexts, pa.schema(types)) if types else None,
    )
