"""The prepared tables, read once in batches and laid out on local disk for training."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.arrays import find
from twotower.features.vectors import vector_widths
from twotower.features.vocabulary import Vocabulary
from twotower.model.examples import NEVER, Flat, flatten, in_stream
from twotower.model.item_tower import ItemFeatures
from twotower.model.job import Job
from twotower.model.popularity import Popularity
from twotower.model.spool import Spool
from twotower.store.parts import batches, read_column

SAMPLE = 200_000
ID_EVENTS = 2
ID_FLOATS = 1 << 26
STOP_USERS = 4000
USER_ROLES = ("context:", "categorical:", "numeric:")


@dataclass(frozen=True)
class StopUser:
    """A user whose last events are held out to tell when training stops paying."""

    items: np.ndarray
    times: np.ndarray
    wanted: np.ndarray
    at: int
    context: pa.RecordBatch


@dataclass(frozen=True)
class Dataset:
    events: dict[str, np.ndarray]
    """The stream: users, items, times, new, repeats, and each event's bag of context."""
    items: dict[str, np.ndarray]
    """The catalogue: keys, log_p, vectors, and each item's bag."""
    features: ItemFeatures
    context: Vocabulary
    popularity: Popularity
    stop_users: list[StopUser]
    probes: pa.RecordBatch
    """A few catalogue rows."""
    user_probes: pa.RecordBatch
    """A few rows of context."""


def load(job: Job, scratch: Path, parent: tuple[ItemFeatures, Vocabulary] | None) -> Dataset:
    keys = read_column(job.catalog, "key").to_numpy()
    contexts = _sample_context(job.sequences)
    context = Vocabulary.fit(contexts, parent[1] if parent else None)
    events, everything, stop_users = _spool_events(job, context, scratch)
    popularity = Popularity.fit(everything["items"], everything["times"], len(keys))
    step = len(keys) // SAMPLE + 1
    sample = pa.concat_batches([_every(step, batch) for batch in batches(job.catalog)])
    features = ItemFeatures(
        Vocabulary.fit(sample, parent[0].vocabulary if parent else None),
        np.unique(keys[_rows_with_ids(popularity.counts.sum(1), job.dim)]),
        vector_widths(batches(job.catalog)),
    )
    spool = Spool(scratch / "items")
    for batch in batches(job.catalog):
        bags, vectors = features(batch)
        spool.add_bags(bags)
        spool.add(vectors=vectors.astype(np.float16))
    items = spool.mapped() | {"keys": keys, "log_p": _read_log_p(job.counts, keys)}
    probes = _every(len(sample) // 8 + 1, sample)
    some = np.arange(8) * len(contexts) // 8
    user_probes = contexts.take(pa.array(some, mask=some >= len(contexts)))
    return Dataset(events, items, features, context, popularity, stop_users, probes, user_probes)


def _every(step: int, batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.take(np.arange(0, len(batch), step))


def _rows_with_ids(counts: np.ndarray, dim: int) -> np.ndarray:
    rows = np.flatnonzero(counts >= ID_EVENTS)
    return rows[np.argsort(-counts[rows], kind="stable")[: ID_FLOATS // dim]]


def _read_log_p(counts: Path, keys: np.ndarray) -> np.ndarray:
    log_p = np.zeros(len(keys), np.float32)
    for batch in batches(counts, ["key", "log_p"]):
        log_p[find(keys, batch["key"].to_numpy())] = batch["log_p"].to_numpy()
    return log_p


def _context(sequences: pa.RecordBatch, flat: Flat, events: np.ndarray) -> pa.RecordBatch:
    """What was known of these events: their own context, and their users' attributes."""
    users = flat.users[events]
    columns = {"user": pa.array(users)}  # a batch with no columns would have no length
    for name in sequences.schema.names:
        if name.startswith("context:"):
            columns[name] = sequences[name].flatten().take(events)
        elif name.startswith(USER_ROLES):
            columns[name] = sequences[name].take(users)
    return pa.record_batch(columns)


def _sample_context(folder: Path) -> pa.RecordBatch:
    """Users are in hash order, so the first are a fair sample."""
    parts: list[pa.RecordBatch] = []
    for sequences in batches(folder, size=4096):
        flat = flatten(sequences)
        parts.append(_context(sequences, flat, np.flatnonzero(~flat.held)))
        if sum(map(len, parts)) > 5 * SAMPLE:
            break
    return pa.concat_batches(parts)


def _spool_events(
    job: Job, context: Vocabulary, scratch: Path
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], list[StopUser]]:
    """Return the stream, all events that are not held out, and the users for early stopping."""
    stream, everything = Spool(scratch / "stream"), Spool(scratch / "everything")
    stop_users: list[StopUser] = []
    first_user = 0
    for sequences in batches(job.sequences, size=4096):
        flat = flatten(sequences)
        everything.add(items=flat.items[~flat.held], times=flat.times[~flat.held])
        drawn = np.flatnonzero(in_stream(sequences, flat, job.replay, job.replay_seed))
        stream.add(
            users=(first_user + flat.users[drawn]).astype(np.int32),
            items=flat.items[drawn],
            times=flat.times[drawn],
            new=flat.new[drawn],
            repeats=flat.since[drawn] != NEVER,
        )
        if len(context):
            stream.add_bags(context.bags(_context(sequences, flat, drawn)))
        if len(stop_users) < STOP_USERS:
            stop_users += _stop_users(sequences, flat, job.exclude_seen)
        first_user += len(sequences)
    return stream.mapped(), everything.mapped(), stop_users


def _stop_users(sequences: pa.RecordBatch, flat: Flat, exclude_seen: bool) -> Iterator[StopUser]:
    chosen = pc.equal(sequences["holdout"].cast(pa.string()), "stop").fill_null(False)
    for user in np.flatnonzero(chosen.to_numpy(False)):
        events = np.arange(*np.searchsorted(flat.users, [user, user + 1]))
        past, held = events[~flat.held[events]], events[flat.held[events]]
        wanted = held[flat.since[held] == NEVER] if exclude_seen else held
        if len(wanted):
            at, context = int(flat.times[held[0]]), _context(sequences, flat, held[:1])
            yield StopUser(flat.items[past], flat.times[past], flat.items[wanted], at, context)
