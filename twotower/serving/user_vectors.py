"""From histories to user vectors, through the user tower."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from twotower.columns import Role
from twotower.model.towers import UserEncoder
from twotower.version.users import History

ARROW_TYPES = {
    Role.CONTEXT: pa.string(),
    Role.CATEGORICAL: pa.list_(pa.string()),
    Role.NUMERIC: pa.float64(),
}
BATCH = 256  # histories through the user tower at a time


def user_vectors(
    encoder: UserEncoder, item_vectors: np.ndarray, histories: Sequence[History], at: Sequence[int]
) -> np.ndarray:
    """float32 [histories, dim]. `at` has the time of each request."""
    users = np.empty((len(histories), encoder.dim), np.float32)
    for timed in (True, False):  # a batch's histories all have times, or none has
        alike = [i for i, history in enumerate(histories) if (history.times is not None) == timed]
        for start in range(0, len(alike), BATCH):
            batch = alike[start : start + BATCH]
            now = np.array([at[i] for i in batch], np.int64)
            users[batch] = _encode(encoder, item_vectors, [histories[i] for i in batch], now)
    return users


def _encode(
    encoder: UserEncoder, item_vectors: np.ndarray, histories: list[History], at: np.ndarray
) -> np.ndarray:
    recent = slice(-encoder.max_history, None)
    rows = [history.rows[recent] for history in histories]
    times = [history.times[recent] for history in histories if history.times is not None]
    context = {
        column.stored: pa.array(
            [h.context.get(column) for h in histories], ARROW_TYPES[column.role]
        )
        for column in dict.fromkeys(column for history in histories for column in history.context)
    }
    return encoder.encode(
        item_vectors.take(np.concatenate(rows), axis=0),
        np.array([0, *accumulate(map(len, rows))]),
        np.concatenate(times) if times else None,
        at,
        pa.record_batch(context) if context else None,
    )
