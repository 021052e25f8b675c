"""The prepared tables, read in batches and written to local disk as arrays for training."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from twotower.arrays import find
from twotower.features.vectors import vector_widths
from twotower.features.vocabulary import Vocabulary
from twotower.model.architecture import Hyperparameters, default_hyperparameters
from twotower.model.item_tower import ItemFeatures
from twotower.model.towers import Towers
from twotower.store.parts import batches, read_column
from twotower.training.disk_arrays import ArrayWriter, BagsWriter, MappedBags
from twotower.training.factorisation import Factors, factorise
from twotower.training.inputs import TrainingInputs
from twotower.training.popularity import Popularity
from twotower.training.sampling import in_stream
from twotower.training.sizing import choose_hyperparameters
from twotower.training.targets import first_event_targets
from twotower.version.counts import read_log_p
from twotower.version.influence import counted, is_readable
from twotower.version.sequences import Holdout, Sequences, read_sequences

SAMPLED_ITEMS = 200_000  # that the items' vocabulary is fitted to
SAMPLED_EVENTS = 1_000_000  # that the context's vocabulary is fitted to
MIN_EVENTS_FOR_ID = 2  # an item with fewer gets no id embedding
MAX_ID_FLOATS = 1 << 26  # in all id embeddings together
EARLY_STOPPING_USERS = 4000  # no more are collected once there are this many
USERS_PER_BATCH = 4096
USERS_PER_BLOCK = 1 << 18  # of the matrix that is factorised
PROBES = 8


@dataclass(frozen=True)
class EarlyStoppingUser:
    """A user whose last events are held out, to tell when training stops improving."""

    items: np.ndarray
    times: np.ndarray
    types: np.ndarray
    seen: np.ndarray
    """The items of all earlier events, with the disliked ones that the user tower does not read."""
    targets: np.ndarray
    """The held-out items that are new to the user."""
    weights: np.ndarray
    """Of each target."""
    at: int
    """The time of the first held-out event."""
    context: pa.RecordBatch


@dataclass(frozen=True)
class EventStream:
    """The histories that training reads, end to end. Each field has an entry for each event."""

    users: np.ndarray
    items: np.ndarray
    times: np.ndarray
    is_new: np.ndarray
    """Whether the parent of a warm start has not trained on the event."""
    types: np.ndarray
    weights: np.ndarray
    """As a target of the towers."""
    context: MappedBags


@dataclass(frozen=True)
class ItemArrays:
    """The catalogue. Each field has an entry for each row."""

    keys: np.ndarray
    log_p: np.ndarray
    vectors: np.ndarray
    bags: MappedBags
    counts: np.ndarray
    """The item's counted events."""
    id_rows: np.ndarray
    """The item's number among those with an id embedding, or -1."""


@dataclass(frozen=True)
class TrainingData:
    events: EventStream
    items: ItemArrays
    factors: Factors
    hyperparameters: Hyperparameters
    """The parent's in a warm start, and otherwise chosen for the log."""
    features: ItemFeatures
    context: Vocabulary
    popularity: Popularity
    early_stopping_users: list[EarlyStoppingUser]
    item_probes: pa.RecordBatch
    """A few catalogue rows."""
    user_probes: pa.RecordBatch
    """A few rows of context."""


def load(inputs: TrainingInputs, scratch: Path, parent: Towers | None) -> TrainingData:
    hyperparameters = parent.hyperparameters if parent else default_hyperparameters()
    keys = read_column(inputs.catalog, "key").to_numpy()
    contexts = _sample_context(inputs.sequences)
    context = Vocabulary.fit(contexts, parent.context if parent else None, hyperparameters.text)
    events = _write_stream(inputs, context, scratch / "stream")
    if not parent:
        hyperparameters = choose_hyperparameters(inputs, events.users, events.times)
    popularity, counts = _count_events(inputs, len(keys), hyperparameters, scratch / "log")
    step = len(keys) // SAMPLED_ITEMS + 1
    sample = pa.concat_batches([_every(step, batch) for batch in batches(inputs.catalog)])
    features = ItemFeatures(
        Vocabulary.fit(
            sample, parent.features.vocabulary if parent else None, hyperparameters.text
        ),
        np.unique(keys[_rows_with_ids(counts, inputs.dim)]),
        vector_widths(batches(inputs.catalog)),
    )
    probed = np.arange(PROBES) * len(contexts) // PROBES
    items = _write_items(inputs, keys, counts, features, scratch / "items")
    return TrainingData(
        events=events,
        items=items,
        factors=_fit_factors(inputs, items.id_rows, len(features.ids)),
        hyperparameters=hyperparameters,
        features=features,
        context=context,
        popularity=popularity,
        early_stopping_users=_sample_early_stopping_users(inputs),
        item_probes=_every(len(sample) // PROBES + 1, sample),
        user_probes=contexts.take(pa.array(probed, mask=probed >= len(contexts))),
    )


def _every(step: int, batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.take(np.arange(0, len(batch), step))


def _rows_with_ids(counts: np.ndarray, dim: int) -> np.ndarray:
    rows = np.flatnonzero(counts >= MIN_EVENTS_FOR_ID)
    return rows[np.argsort(-counts[rows], kind="stable")[: MAX_ID_FLOATS // dim]]


def _sample_context(folder: Path) -> pa.RecordBatch:
    """Users are in hash order, so the first are a fair sample."""
    parts: list[pa.RecordBatch] = []
    for sequences in read_sequences(folder, USERS_PER_BATCH):
        events = sequences.events()
        parts.append(sequences.context(events, np.flatnonzero(~events.held_out)))
        if sum(map(len, parts)) > SAMPLED_EVENTS:
            break
    return pa.concat_batches(parts)


def _count_events(
    inputs: TrainingInputs, rows: int, hyperparameters: Hyperparameters, scratch: Path
) -> tuple[Popularity, np.ndarray]:
    """Each item's popularity, which follows the weights, and its plain number of events.

    Both are from all events that count, even those that a warm start's stream skips.
    """
    items, times, weights = (ArrayWriter(scratch / name) for name in ("items", "times", "weights"))
    lightest = inputs.types.weights[inputs.types.weights > 0].min()  # so that only ratios count
    counts = np.zeros(rows, np.int32)
    for sequences in read_sequences(inputs.sequences, USERS_PER_BATCH):
        events = sequences.events()
        is_counted = counted(events)
        items.append(events.items[is_counted])
        times.append(events.times[is_counted])
        weights.append(events.weights[is_counted] / lightest)
        np.add.at(counts, events.items[is_counted], np.int32(1))
    fitted = Popularity.fit(items.mapped(), times.mapped(), rows, hyperparameters, weights.mapped())
    return fitted, counts


def _fit_factors(inputs: TrainingInputs, id_rows: np.ndarray, ids: int) -> Factors:
    def blocks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        first_user = 0
        for sequences in read_sequences(inputs.sequences, USERS_PER_BLOCK):
            events = sequences.events()
            kept = counted(events) & (id_rows[events.items] >= 0)
            yield first_user + events.users[kept], id_rows[events.items[kept]]
            first_user += len(sequences)

    return factorise(blocks(), ids, inputs.settings.seed)


def _write_items(
    inputs: TrainingInputs,
    keys: np.ndarray,
    counts: np.ndarray,
    features: ItemFeatures,
    scratch: Path,
) -> ItemArrays:
    bags, vectors = BagsWriter(scratch / "bags"), ArrayWriter(scratch / "vectors")
    for batch in batches(inputs.catalog):
        batch_bags, batch_vectors = features(batch)
        bags.append(batch_bags)
        vectors.append(batch_vectors.astype(np.float16))
    log_p, id_rows = read_log_p(inputs.counts, keys), find(features.ids, keys).astype(np.int32)
    return ItemArrays(keys, log_p, vectors.mapped(), bags.mapped(), counts, id_rows)


def _write_stream(inputs: TrainingInputs, context: Vocabulary, scratch: Path) -> EventStream:
    names = ("users", "items", "times", "is_new", "types", "weights")
    users, items, times, is_new, types, weights = (ArrayWriter(scratch / name) for name in names)
    bags, first_user = BagsWriter(scratch / "context"), 0
    for sequences in read_sequences(inputs.sequences, USERS_PER_BATCH):
        events = sequences.events()
        drawn = np.flatnonzero(in_stream(sequences, events, inputs.replay, inputs.sampling_seed))
        users.append((first_user + events.users[drawn]).astype(np.int32))
        items.append(events.items[drawn])
        times.append(events.times[drawn])
        targets = first_event_targets(events.take(drawn))
        is_new.append(targets.is_new)
        types.append(events.types[drawn])
        weights.append(targets.weights)
        if len(context):
            bags.append(context.bags(sequences.context(events, drawn)))
        first_user += len(sequences)
    return EventStream(
        users.mapped(),
        items.mapped(),
        times.mapped(),
        is_new.mapped(),
        types.mapped(),
        weights.mapped(),
        bags.mapped(),
    )


def _sample_early_stopping_users(inputs: TrainingInputs) -> list[EarlyStoppingUser]:
    users: list[EarlyStoppingUser] = []
    for sequences in read_sequences(inputs.sequences, USERS_PER_BATCH):
        users += _early_stopping_users(sequences)
        if len(users) >= EARLY_STOPPING_USERS:
            break
    return users


def _early_stopping_users(sequences: Sequences) -> Iterator[EarlyStoppingUser]:
    events = sequences.events()
    weights, readable = first_event_targets(events).weights, is_readable(events)
    for user in np.flatnonzero(sequences.in_holdout(Holdout.EARLY_STOPPING)):
        own = np.arange(*np.searchsorted(events.users, [user, user + 1]))
        past, held_out = own[readable[own]], own[events.held_out[own]]
        targets = held_out[weights[held_out] > 0]
        if len(targets):
            yield EarlyStoppingUser(
                items=events.items[past],
                times=events.times[past],
                types=events.types[past],
                seen=events.items[own[~events.held_out[own]]],
                targets=events.items[targets],
                weights=weights[targets],
                at=int(events.times[held_out[0]]),
                context=sequences.context(events, held_out[:1]),
            )
