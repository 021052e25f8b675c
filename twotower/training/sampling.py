"""Which events training reads, and in what portions. The count step shares this, so no torch.

All histories stand end to end in one stream. A batch is a few slices of that stream, in which
every event is predicted from the same user's events before it. So nothing is padded, and every
event is as likely to be in a batch as any other.
"""

from dataclasses import dataclass

import numpy as np

from twotower.version.influence import within_limit
from twotower.version.sequences import FlatEvents, Sequences

MIN_BATCH_EVENTS, MAX_BATCH_EVENTS = 128, 1024
MIN_BATCHES = 64  # a small log gets smaller batches, so that an epoch has this many
UNIFORM_NEGATIVES = 128
REPLAY_SHARE = 0.1  # of the users with no new event, in a warm start
NEVER = np.iinfo(np.int32).max
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing: the top bits are well mixed
HASH_BITS = 24


@dataclass(frozen=True)
class BatchShape:
    """The size of a batch, from which every item's chance of being in it follows."""

    history: int
    """How many events a slice predicts, and so the longest history that the user tower reads."""
    slices: int
    uniform: int
    """How many negatives are drawn evenly from the catalogue."""

    @classmethod
    def choose(cls, events: int, users: int, rows: int, history: int | None = None) -> "BatchShape":
        mean = events / max(users, 1)
        history = history or (32 if mean < 16 else 64 if mean < 48 else 128)
        slices = min(MAX_BATCH_EVENTS, max(events // MIN_BATCHES, MIN_BATCH_EVENTS)) // history
        return cls(history, max(slices, 1), min(UNIFORM_NEGATIVES, rows))

    @property
    def span(self) -> int:
        """The events in a slice: the first is only read, and the last only predicted."""
        return self.history + 1


def repeat_distances(events: FlatEvents, positions: np.ndarray) -> np.ndarray:
    """For each event, how many events ago its user last had the same item.

    One user's items [7, 8, 7, 7] at `positions` [0, 1, 2, 5] of the stream give
    [NEVER, NEVER, 2, 3].
    """
    pairs = events.users << 32 | events.items
    order = np.argsort(pairs, kind="stable")
    again = pairs[order[1:]] == pairs[order[:-1]]
    distances = np.full(len(pairs), NEVER, np.int32)
    distances[order[1:][again]] = np.diff(positions[order])[again]
    return distances


def in_stream(sequences: Sequences, events: FlatEvents, replay: float, seed: int) -> np.ndarray:
    """Mark the events of users with a new event, and of a `replay` share of the other users.

    Only readable events within a user's limit are marked. The choice is a hash of the
    user and the seed, so counting and training agree on it however they split the table.
    """
    trainable = within_limit(events)
    has_new = np.bincount(events.users[events.is_new & trainable], minlength=len(sequences)) > 0
    hashes = (sequences.keys ^ seed).view(np.uint64) * HASH_MULTIPLIER
    replayed = (hashes >> (64 - HASH_BITS)) < replay * 2**HASH_BITS
    return (has_new | replayed)[events.users] & trainable
