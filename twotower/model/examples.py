"""Which events training reads, and in what portions. The count step shares this, so no torch.

All histories stand end to end in one stream. A batch is a few slices of that stream, in which
every event is predicted from the same user's events before it. So nothing is padded, and every
event is as likely to be in a batch as any other.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BATCH_EVENTS = 1024
UNIFORM = 128
REPLAY = 0.1
NEVER = np.iinfo(np.int32).max


@dataclass(frozen=True)
class Shape:
    """The size of a batch, from which every item's chance of being in it follows."""

    history: int
    """How many events a slice predicts, and so the longest history that the user tower reads."""
    slices: int
    uniform: int
    """How many negatives are drawn evenly from the catalogue."""

    @classmethod
    def choose(cls, events: int, users: int, rows: int) -> "Shape":
        mean = events / max(users, 1)
        history = 32 if mean < 16 else 64 if mean < 48 else 128
        slices = min(BATCH_EVENTS, max(events // 64, 128)) // history
        return cls(history, max(slices, 1), min(UNIFORM, rows))

    @property
    def span(self) -> int:
        """The events in a slice: the first is only read, and the last only predicted."""
        return self.history + 1


class Flat(NamedTuple):
    """The events of a batch of users, end to end."""

    users: np.ndarray
    """The place of each event's user in the batch."""
    items: np.ndarray
    times: np.ndarray
    new: np.ndarray
    held: np.ndarray
    since: np.ndarray
    """How many events ago this user last had this item, or NEVER."""


def flatten(sequences: pa.RecordBatch) -> Flat:
    lengths = pc.list_value_length(sequences["items"]).to_numpy()
    users = np.repeat(np.arange(len(sequences)), lengths)
    items, times, new = (sequences[c].flatten().to_numpy(False) for c in ("items", "times", "new"))
    held = np.arange(len(users)) >= (np.cumsum(lengths) - sequences["held"].to_numpy())[users]
    pairs = users << 32 | items
    order = np.argsort(pairs, kind="stable")
    again = pairs[order[1:]] == pairs[order[:-1]]
    since = np.full(len(users), NEVER, np.int32)
    since[order[1:][again]] = np.diff(order)[again]
    return Flat(users, items, times, new, held, since)


def in_stream(sequences: pa.RecordBatch, flat: Flat, replay: float, seed: int) -> np.ndarray:
    """Mark the events of users with something new, and of a `replay` share of the others."""
    news = np.bincount(flat.users[flat.new & ~flat.held], minlength=len(sequences)) > 0
    mixed = (sequences["key"].to_numpy() ^ seed).view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (news | ((mixed >> 40) < replay * 2**24))[flat.users] & ~flat.held
