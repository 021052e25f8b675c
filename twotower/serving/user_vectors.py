"""From histories to user vectors, through the user tower."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from twotower.columns import Role
from twotower.event_types import EventTypes, is_disliked
from twotower.index.exact import Vectors
from twotower.model.dislikes import dislike_shift
from twotower.model.user_encoder import UserEncoder
from twotower.version.users import History

ARROW_TYPES = {
    Role.CONTEXT: pa.string(),
    Role.CATEGORICAL: pa.list_(pa.string()),
    Role.NUMERIC: pa.float64(),
}
BATCH = 256  # histories through the user tower at a time


class UserVector(NamedTuple):
    """A query in its two parts, each float32 [dim]."""

    tower: np.ndarray
    dislikes: np.ndarray | None = None

    @property
    def query(self) -> np.ndarray:
        return self.tower if self.dislikes is None else self.tower + self.dislikes


def user_vectors(
    encoder: UserEncoder, item_vectors: Vectors, histories: Sequence[History], at: Sequence[int]
) -> np.ndarray:
    """float32 [histories, dim]. `at` has the time of each request."""
    queries = [user.query for user in encode_users(encoder, item_vectors, histories, at)]
    return np.array(queries, np.float32).reshape(-1, encoder.dim)


def encode_users(
    encoder: UserEncoder, item_vectors: Vectors, histories: Sequence[History], at: Sequence[int]
) -> list[UserVector]:
    liked = [without_disliked(history, encoder.types) for history in histories]
    shifts = (_dislikes(encoder, item_vectors, history) for history in histories)
    return list(map(UserVector, _through_tower(encoder, item_vectors, liked, at), shifts))


def without_disliked(history: History, types: EventTypes) -> History:
    """What the user tower, the repeat term, the ranker and the reasons read."""
    if history.types is None:
        return history
    return history.take(~is_disliked(history.rows, types.weights[history.types]))


def _dislikes(encoder: UserEncoder, item_vectors: Vectors, history: History) -> np.ndarray | None:
    """From the newest dislikes, however long ago they were."""
    if history.types is None:
        return None
    weights = encoder.types.weights[history.types]
    if not len(newest := np.flatnonzero(weights < 0)[-encoder.max_history :]):
        return None
    positive = min(int((weights > 0).sum()), encoder.max_history)
    vectors = item_vectors.take(history.rows[newest], axis=0).astype(np.float32)
    return dislike_shift(
        vectors, history.types[newest], encoder.types, positive, encoder.dislike_scale
    )


def _through_tower(
    encoder: UserEncoder, item_vectors: Vectors, histories: Sequence[History], at: Sequence[int]
) -> np.ndarray:
    users = np.empty((len(histories), encoder.dim), np.float32)
    for timed in (True, False):  # a batch's histories all have times, or none has
        alike = [i for i, history in enumerate(histories) if (history.times is not None) == timed]
        for start in range(0, len(alike), BATCH):
            batch = alike[start : start + BATCH]
            now = np.array([at[i] for i in batch], np.int64)
            users[batch] = _encode(encoder, item_vectors, [histories[i] for i in batch], now)
    return users


def _encode(
    encoder: UserEncoder, item_vectors: Vectors, histories: list[History], at: np.ndarray
) -> np.ndarray:
    recent = slice(-encoder.max_history, None)
    rows = [history.rows[recent] for history in histories]
    times = [history.times[recent] for history in histories if history.times is not None]
    types = [encoder.types.or_heaviest(h.types, len(h.rows))[recent] for h in histories]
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
        np.concatenate(types),
    )
