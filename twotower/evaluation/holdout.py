"""Held-out events, as requests whose right answers are known."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import Role, input_columns
from twotower.event_types import EventTypes, is_disliked
from twotower.serving.request import Request
from twotower.version import files
from twotower.version.catalog import CatalogTable
from twotower.version.ids import Ids
from twotower.version.sequences import Holdout, Sequences, read_sequences
from twotower.version.spec import Spec
from twotower.version.users import History

OVERSAMPLING = 4  # more users are read than asked for, since some turn out to have no target
# A request has one value for a name that has several roles. That of the last role suits them all.
ROLES_BY_STRICTNESS = (Role.CATEGORICAL, Role.NUMERIC, Role.CONTEXT)
ALL = slice(None)


@dataclass(frozen=True)
class ListRules:
    """Which items a list may hold. They are the same for a version and all its rivals."""

    listed: np.ndarray
    """For each row of the catalogue, whether it may be recommended."""
    types: EventTypes
    exclude_seen: bool | list[str]

    @classmethod
    def of(cls, version: Path, spec: Spec) -> "ListRules":
        return cls(CatalogTable(version / files.CATALOG).listed(), spec.types, spec.exclude_seen)


@dataclass(frozen=True)
class HeldOutUser:
    """One user just before their held-out events. Items are rows of the catalogue."""

    user_id: str
    history: np.ndarray
    times: np.ndarray
    codes: np.ndarray
    """The type of each event of the history."""
    liked: np.ndarray
    """The history without the items that it has a dislike of."""
    excluded: np.ndarray
    """The items that the history rules out."""
    at: int
    """The time of the first held-out event, in epoch microseconds."""
    context: dict[str, Any]
    targets: np.ndarray
    """The items of the held-out events that a list may hold, ascending."""
    weights: np.ndarray
    """Of each target: that of its heaviest event, which is over 0."""

    def request(self, items: Ids, k: int, rules: ListRules) -> Request:
        return Request(
            items.names(self.history),
            times=self.times.astype("datetime64[us]"),
            types=np.array(rules.types.names, object)[self.codes].tolist() if rules.types else None,
            at=np.datetime64(self.at, "us"),
            context=self.context,
            k=k,
            exclude_seen=rules.exclude_seen,
        )

    def target_rows(self) -> dict[int, float]:
        return dict(zip(self.targets.tolist(), self.weights.tolist(), strict=True))

    def target_ids(self, items: Ids, kept: np.ndarray | slice = ALL) -> dict[str, float]:
        return dict(zip(items.names(self.targets[kept]), self.weights[kept].tolist(), strict=True))


def held_out_user(
    user_id: str, past: History, later: History, rules: ListRules, context: dict[str, Any]
) -> HeldOutUser:
    assert past.times is not None and later.times is not None
    types = rules.types
    codes = types.or_heaviest(past.types, len(past.rows))
    excluded = np.unique(past.rows[types.ruling_out(rules.exclude_seen)[codes]])
    items, weights = later.rows, types.weights[types.or_heaviest(later.types, len(later.rows))]
    wanted = rules.listed[items] & (weights > 0) & ~is_disliked(items, weights)
    wanted = np.flatnonzero(wanted & ~np.isin(items, excluded))
    wanted = wanted[np.argsort(-weights[wanted], kind="stable")]
    targets, heaviest = np.unique(items[wanted], return_index=True)
    return HeldOutUser(
        user_id=user_id,
        history=past.rows,
        times=past.times,
        codes=codes,
        liked=past.rows[~is_disliked(past.rows, types.weights[codes])],
        excluded=excluded,
        at=int(later.times.min()),
        context=context,
        targets=targets,
        weights=weights[wanted[heaviest]],
    )


def held_out_users(log: Iterable[Sequences], rules: ListRules) -> Iterator[HeldOutUser]:
    """The users who have a history and a target, in the log's order."""
    for sequences in log:
        events = sequences.events()
        bounds = events.users.searchsorted(np.arange(len(sequences) + 1))
        cuts = _first_held_out(sequences)
        contexts = sequences.context(events, cuts)
        names = contexts.schema.names
        columns = [column for role in ROLES_BY_STRICTNESS for column in input_columns(names, role)]
        for cut, known in zip(cuts, contexts.to_pylist(), strict=True):
            row = events.users[cut]
            past, later = (
                History(events.items[part], events.times[part], types=events.types[part])
                for part in (slice(bounds[row], cut), slice(cut, bounds[row + 1]))
            )
            context = {column.name: known[column.stored] for column in columns}
            user = held_out_user(sequences.user_ids[row].as_py(), past, later, rules, context)
            if len(user.targets):
                yield user


def newest_held_out(
    version: Path, holdout: Holdout, limit: int, rules: ListRules
) -> list[HeldOutUser]:
    """The users of a holdout who have a history and a target, the most recently active first.

    Only a few times `limit` users are in memory at a time, besides the batch being read.
    """
    kept: list[pa.RecordBatch] = []
    for sequences in read_sequences(version / files.SEQUENCES):
        users = Sequences(
            pa.concat_batches([*kept, sequences.batch.filter(sequences.in_holdout(holdout))])
        )
        events, cuts = users.events(), _first_held_out(users)
        newest = cuts[np.argsort(-events.times[cuts], kind="stable")[: OVERSAMPLING * limit]]
        kept = [users.batch.take(events.users[newest])]
    return list(islice(held_out_users(map(Sequences, kept), rules), limit))


def _first_held_out(sequences: Sequences) -> np.ndarray:
    """The position of the first held-out event, for each user who has an event before it."""
    lengths = pc.list_value_length(sequences.batch["items"]).to_numpy()
    held = sequences.batch["held"].to_numpy()
    return (lengths.cumsum() - held)[(held > 0) & (held < lengths)]


def unseen_by(version: Path, users: Sequence[HeldOutUser]) -> list[HeldOutUser]:
    """Those users whose held-out events another version has not trained on either.

    As a rule that is all of them. The others joined the holdout after that version was built, or
    its config held out other events.
    """
    ids = pa.array([user.user_id for user in users], pa.string())
    last_trained: dict[str, int] = {}
    for sequences in read_sequences(version / files.SEQUENCES):
        ours = Sequences(sequences.batch.filter(pc.is_in(sequences.user_ids, ids)))
        events = ours.events()
        last = np.full(len(ours), np.iinfo(np.int64).min)
        np.maximum.at(last, events.users[~events.held_out], events.times[~events.held_out])
        last_trained |= dict(zip(ours.user_ids.to_pylist(), last.tolist(), strict=True))
    return [user for user in users if last_trained.get(user.user_id, -np.inf) < user.at]
