"""For each past request: its own items' features, and what the user went on to take."""

from typing import NamedTuple

import numpy as np
import torch

from twotower.arrays import concat_ranges, find
from twotower.model.own_items import FlatHistories, OwnItems
from twotower.model.repeats import TowerScores, log_partition
from twotower.model.towers import Towers
from twotower.training.dataset import TrainingData
from twotower.training.early_stopping import item_vectors
from twotower.training.inputs import TrainingInputs
from twotower.training.repeats.requests import PastRequests
from twotower.version.repeats import RepeatItems
from twotower.version.sequences import FlatEvents

REQUESTS_PER_BATCH = 256
UNTAKEN_PER_REQUEST = 48  # about this many of the own items that were not taken are kept
MIN_TARGET_WEIGHT = 0.02  # as a share of the request's heaviest target; less counts as not taken
HORIZONS = 1.0  # a target's weight falls by a factor of e over this many horizons


class Examples(NamedTuple):
    """Pairs of a request and an own item, in the order of the requests."""

    features: list[str]
    values: np.ndarray
    """[pairs, features]"""
    log_p: np.ndarray
    """[pairs]: the log of the pair's chance of having been kept."""
    taken: np.ndarray
    """[pairs]: its weight as a target."""
    sizes: np.ndarray
    """[requests]: how many pairs each has."""
    totals: np.ndarray
    """[requests]: the weight of all its targets, own and new."""


def examples_of(
    requests: PastRequests,
    items: RepeatItems,
    inputs: TrainingInputs,
    data: TrainingData,
    towers: Towers,
    random: np.random.Generator,
) -> Examples:
    events = requests.events
    # A user's own later events are among an item's counts, and would give the answer away.
    whole = OwnItems(
        FlatHistories(events.users, events.items, events.times, events.types), inputs.types
    )
    whole_keys, whole_counts = whole.owners << 32 | whole.rows, whole.repeat_counts()
    scorer, parts = _TowerScorer(requests, items, inputs, data, towers), []
    for batch in _batches(requests):
        own = OwnItems(_histories(requests, batch), inputs.types)
        users = events.users[requests.cuts[batch]][own.owners]
        others = items.counts[own.rows] - whole_counts[find(whole_keys, users << 32 | own.rows)]
        features = own.features(requests.at[batch], requests.timed[batch], others)
        taken, totals = _targets(requests, batch, own)
        chance = np.minimum(UNTAKEN_PER_REQUEST / np.bincount(own.owners), 1)[own.owners]
        chance[taken > 0] = 1
        kept = np.flatnonzero(random.random(len(chance)) < chance)
        features = {name: values[kept] for name, values in features.items()}
        features |= scorer(batch, own, kept).features()
        values = np.stack(list(features.values()), axis=1, dtype=np.float32)
        sizes = np.bincount(own.owners[kept], minlength=len(batch))
        parts.append((values, np.log(chance[kept]), taken[kept], sizes, totals))
    return Examples(list(features), *map(np.concatenate, zip(*parts, strict=True)))


def _batches(requests: PastRequests) -> list[np.ndarray]:
    """The user tower pads a batch to one length, and needs times for all of it or for none."""
    by_length = np.argsort(requests.cuts - requests.starts, kind="stable")
    kinds = (by_length[requests.timed[by_length] == timed] for timed in (True, False))
    size = REQUESTS_PER_BATCH
    return [alike[first : first + size] for alike in kinds for first in range(0, len(alike), size)]


def _slices(events: FlatEvents, starts: np.ndarray, stops: np.ndarray) -> FlatHistories:
    positions = concat_ranges(starts, stops - starts)
    owners = np.arange(len(starts)).repeat(stops - starts)
    columns = (events.items, events.times, events.types)
    return FlatHistories(owners, *(column[positions] for column in columns))


def _histories(requests: PastRequests, batch: np.ndarray) -> FlatHistories:
    histories = _slices(requests.events, requests.starts[batch], requests.cuts[batch])
    is_timed = requests.timed[batch[0]]
    return histories if is_timed else histories._replace(times=np.arange(len(histories.rows)))


def _targets(
    requests: PastRequests, batch: np.ndarray, own: OwnItems
) -> tuple[np.ndarray, np.ndarray]:
    """Each own item's weight as a target, and each request's total with the new items.

    An item counts once, by its heaviest coming event, and for less the longer that is after the
    request's first target. All of a request's targets together weigh as much as the heaviest, so
    that a large basket counts no more than a small one.
    """
    events, lengths = requests.events, (requests.ends - requests.cuts)[batch]
    positions = concat_ranges(requests.cuts[batch], lengths)
    is_target = events.weights[positions] > 0
    positions, owners = positions[is_target], np.arange(len(batch)).repeat(lengths)[is_target]
    firsts = owners.searchsorted(np.arange(len(batch)))
    delays = events.times[positions] - events.times[positions[firsts]][owners]
    weights = events.weights[positions] * np.exp(-delays / (HORIZONS * requests.horizon))
    heaviest = np.maximum.reduceat(weights, firsts)
    counted = weights >= MIN_TARGET_WEIGHT * heaviest[owners]
    keys, inverse = np.unique(
        (owners << 32 | events.items[positions])[counted], return_inverse=True
    )
    by_item = np.zeros(len(keys))
    np.maximum.at(by_item, inverse, weights[counted])
    by_item *= (heaviest / np.bincount(keys >> 32, by_item))[keys >> 32]
    found = find(keys, own.owners << 32 | own.rows)
    return by_item[found] * (found >= 0), heaviest


class _TowerScorer:
    """Scores own items as a request would have then, with the popularity of its own period."""

    def __init__(
        self,
        requests: PastRequests,
        items: RepeatItems,
        inputs: TrainingInputs,
        data: TrainingData,
        towers: Towers,
    ) -> None:
        self.requests, self.items, self.data, self.towers = requests, items, data, towers
        self.max_history = inputs.shape.history
        self.sample = self._vectors(items.sample)
        self.sample_popularity = data.popularity.of(items.sample).T

    @torch.no_grad()
    def __call__(self, batch: np.ndarray, own: OwnItems, kept: np.ndarray) -> TowerScores:
        requests, owners = self.requests, own.owners[kept]
        cuts, at = requests.cuts[batch], requests.at[batch]
        starts = np.maximum(requests.starts[batch], cuts - self.max_history)
        recent = _slices(requests.events, starts, cuts)
        queries = self.towers.user.encode(
            self._vectors(recent.rows),
            np.append(0, (cuts - starts).cumsum()),
            recent.times if requests.timed[batch[0]] else None,
            at,
            requests.context[batch],
            recent.types,
        )
        embeddings, weights = queries[:, :-1], queries[:, -1].numpy()
        periods = self.data.popularity.period(at)

        sampled = (embeddings @ self.sample.T).numpy()
        sampled += weights[:, None] * self.sample_popularity[periods]
        columns, is_own = find(self.items.sample, own.rows), np.zeros(sampled.shape, bool)
        is_own[own.owners[columns >= 0], columns[columns >= 0]] = True
        log_z = log_partition(sampled, self.items.log_p, is_own)

        rows, inverse = np.unique(own.rows[kept], return_inverse=True)
        popularity = self.data.popularity.of(rows)[inverse, periods[owners]]
        scores = (embeddings[owners] * self._vectors(own.rows[kept])).sum(1).numpy()
        return TowerScores(scores + weights[owners] * popularity, log_z[owners], popularity)

    @torch.no_grad()
    def _vectors(self, rows: np.ndarray) -> torch.Tensor:
        distinct, inverse = np.unique(rows, return_inverse=True)
        return item_vectors(self.data, self.towers, distinct)[inverse]
