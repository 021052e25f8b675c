"""A version's held-out events, as requests whose right answers are known."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from twotower.columns import Role, input_columns
from twotower.event_types import EventTypes, is_disliked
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
    types: list[str] | None
    """The name of each event's type, where the log has types."""
    liked: np.ndarray
    """The history without the items that it has a dislike of."""
    excluded: np.ndarray
    """The items that the history rules out."""
    at: int
    """The time of the held-out events, in epoch microseconds."""
    context: dict[str, Any]
    targets: np.ndarray
    """The items of the held-out events that a list may hold, ascending."""
    weights: np.ndarray
    """Of each target: that of its heaviest event, which is over 0."""

    def request(self, items: Ids, k: int, exclude_seen: bool | list[str]) -> Request:
        """For plain retrieval, with no ranker."""
        return Request(
            items.names(self.history),
            times=self.times.astype("datetime64[us]"),
            types=self.types,
            at=np.datetime64(self.at, "us"),
            context=self.context,
            k=k,
            exclude_seen=exclude_seen,
            rank=False,
        )


def newest_held_out(
    version: Path, holdout: Holdout, limit: int, exclude_seen: bool | list[str], types: EventTypes
) -> list[HeldOutUser]:
    """The users of a holdout who have a history and a target, the most recently active first."""
    listed = CatalogTable(version / files.CATALOG).listed()
    newest = _newest_rows(version / files.SEQUENCES, holdout, OVERSAMPLING * limit)
    users = _users(newest, listed, types, types.ruling_out(exclude_seen)) if newest else iter(())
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


def _users(
    sequences: Sequences, listed: np.ndarray, types: EventTypes, rules_out: np.ndarray
) -> Iterator[HeldOutUser]:
    events, names = sequences.events(), np.array(types.names, object)
    starts = events.users.searchsorted(np.arange(len(sequences) + 1))
    cuts = starts[:-1] + np.bincount(events.users[~events.held_out], minlength=len(sequences))
    contexts = sequences.context(events, cuts)
    columns = [
        c for role in ROLES_BY_STRICTNESS for c in input_columns(contexts.schema.names, role)
    ]
    for start, cut, stop, known in zip(
        starts, cuts, starts[1:], contexts.to_pylist(), strict=False
    ):
        history, codes = events.items[start:cut], events.types[start:cut]
        excluded = np.unique(history[rules_out[codes]])
        items, weights = events.items[cut:stop], events.weights[cut:stop]
        wanted = listed[items] & (weights > 0) & ~is_disliked(items, weights)
        wanted = np.flatnonzero(wanted & ~np.isin(items, excluded))
        wanted = wanted[np.argsort(-weights[wanted], kind="stable")]
        targets, heaviest = np.unique(items[wanted], return_index=True)
        yield HeldOutUser(
            history=history,
            times=events.times[start:cut],
            types=names[codes].tolist() if types else None,
            liked=history[~is_disliked(history, events.weights[start:cut])],
            excluded=excluded,
            at=int(events.times[cut]),
            context={column.name: known[column.stored] for column in columns},
            targets=targets,
            weights=weights[wanted[heaviest]],
        )
