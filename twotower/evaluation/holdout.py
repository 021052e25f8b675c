"""A version's held-out events, as requests whose right answers are known."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from twotower.columns import Role, input_columns
from twotower.serving.request import Request
from twotower.version import files
from twotower.version.catalog import CatalogTable
from twotower.version.ids import Ids
from twotower.version.sequences import Holdout, Sequences, read_sequences

OVERSAMPLING = 4  # more users are read than asked for, since some turn out to have no target
# A request has one value for a name that has several roles. That of the last role suits them all.
ROLES_BY_STRICTNESS = (Role.CATEGORICAL, Role.NUMERIC, Role.CONTEXT)


@dataclass(frozen=True)
class HeldOutUser:
    """One user just before their held-out events. Items are rows of the catalogue."""

    history: np.ndarray
    times: np.ndarray
    at: int
    """The time of the held-out events, in epoch microseconds."""
    context: dict[str, Any]
    targets: np.ndarray
    """The items of the held-out events that a list may hold."""

    def request(self, items: Ids, k: int, exclude_seen: bool) -> Request:
        """For plain retrieval, with no ranker."""
        return Request(
            items.names(self.history),
            times=self.times.astype("datetime64[us]"),
            at=np.datetime64(self.at, "us"),
            context=self.context,
            k=k,
            exclude_seen=exclude_seen,
            rank=False,
        )


def newest_held_out(
    version: Path, holdout: Holdout, limit: int, exclude_seen: bool
) -> list[HeldOutUser]:
    """The users of a holdout who have a history and a target, the most recently active first."""
    listed = CatalogTable(version / files.CATALOG).listed()
    newest = _newest_rows(version / files.SEQUENCES, holdout, OVERSAMPLING * limit)
    users = _users(newest, listed, exclude_seen) if newest else iter(())
    return list(islice((user for user in users if len(user.targets)), limit))


def _newest_rows(folder: Path, holdout: Holdout, count: int) -> Sequences | None:
    """Only `count` users are in memory at a time, besides the batch being read."""
    kept: list[pa.RecordBatch] = []
    for sequences in read_sequences(folder):
        users = Sequences(
            pa.concat_batches([*kept, sequences.batch.filter(sequences.in_holdout(holdout))])
        )
        events = users.events()
        # The first held-out event of each user who has an event before it.
        cuts = 1 + np.flatnonzero(events.held_out[1:] & ~events.held_out[:-1])
        cuts = cuts[events.users[cuts] == events.users[cuts - 1]]
        newest = cuts[np.argsort(-events.times[cuts], kind="stable")[:count]]
        kept = [users.batch.take(events.users[newest])]
    return Sequences(kept[0]) if kept else None


def _users(sequences: Sequences, listed: np.ndarray, exclude_seen: bool) -> Iterator[HeldOutUser]:
    events = sequences.events()
    starts = events.users.searchsorted(np.arange(len(sequences) + 1))
    cuts = starts[:-1] + np.bincount(events.users[~events.held_out], minlength=len(sequences))
    contexts = sequences.context(events, cuts)
    columns = [
        c for role in ROLES_BY_STRICTNESS for c in input_columns(contexts.schema.names, role)
    ]
    for start, cut, stop, known in zip(
        starts, cuts, starts[1:], contexts.to_pylist(), strict=False
    ):
        history, targets = events.items[start:cut], np.unique(events.items[cut:stop])
        targets = targets[listed[targets]]
        yield HeldOutUser(
            history=history,
            times=events.times[start:cut],
            at=int(events.times[cut]),
            context={column.name: known[column.stored] for column in columns},
            targets=np.setdiff1d(targets, history) if exclude_seen else targets,
        )
