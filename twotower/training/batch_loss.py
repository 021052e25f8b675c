"""One batch, from slices of the event stream to its loss."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from twotower.arrays import concat_ranges, find
from twotower.features.hardware import fast_precision
from twotower.model.buckets import AttentionBuckets
from twotower.model.towers import Towers
from twotower.training.dataset import TrainingData
from twotower.training.frequency import StreamingFrequency
from twotower.training.inputs import TrainingInputs
from twotower.training.item_dropout import drop_tokens, noisy_item_vectors
from twotower.training.loss import OwnEvents, logq_corrections, softmax_loss
from twotower.training.queries import sample_queries

CONTEXT_DROPOUT = 0.2
RECENCY = 1.7  # the log of how much more the newest event weighs than the oldest
OLD_WEIGHT = 0.15  # of an event that the parent has trained on
CANDIDATE_MULTIPLE = 128
EARLIER_EVENTS = 2048  # how far before a slice its first user's seen items are looked up


class BatchLoss:
    """Sampled softmax over in-batch and uniform negatives: mixed negative sampling, as in
    Yang et al. (2020), with the logQ correction of Yi et al. (2019).
    """

    def __init__(
        self,
        inputs: TrainingInputs,
        data: TrainingData,
        towers: Towers,
        estimator: StreamingFrequency | None,
    ) -> None:
        self.inputs, self.data, self.towers, self.estimator = inputs, data, towers, estimator
        self.upcoming = inputs.settings.predict == "upcoming"
        self.device = towers.item.bias.device
        self.precision = fast_precision(self.device)
        self.mean_weight = _mean_positive(data.events.weights) if inputs.types else 1.0

    def __call__(self, starts: np.ndarray, random: np.random.Generator) -> Tensor:
        """The loss of the slices that begin at these positions in the stream."""
        positions = self.positions(starts)
        rows, columns, is_negative = self.candidates(positions, random)
        predicted = positions[:, 1:].ravel()
        periods = self.data.popularity.period(self.data.events.times[predicted])
        buckets = self._sample_queries(positions, random)
        factors = self._factors(positions, rows, columns)
        items = noisy_item_vectors(self.data, self.towers, rows, factors, random)
        history = functional.embedding(self._tensor(columns[:, :-1]), items).to(self.precision)
        context = self._context(predicted, random)
        types = self._tensor(self.data.events.types[positions[:, :-1]]).long()
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == torch.bfloat16):
            users = self.towers.user(history, buckets, context, types).flatten(0, 1)

        # Each query meets the popularity of its own period, within the same matrix product.
        popularity = self._tensor(self.data.popularity.of(rows))
        when = functional.one_hot(self._tensor(periods), popularity.shape[1])
        embeddings, popularity_weights = users.split([items.shape[1], 1], 1)
        users = torch.cat([embeddings, popularity_weights * when.to(users.dtype)], 1)
        items = torch.cat([items.to(self.precision), popularity.to(self.precision)], 1)

        # Matrix kernels are compiled for each shape, so the candidates are padded to a few sizes.
        padding = -len(rows) % CANDIDATE_MULTIPLE
        log_p = np.full(len(rows) + padding, np.inf, np.float32)
        log_p[np.flatnonzero(is_negative)] = self._log_p(rows[is_negative])
        items = functional.pad(items, (0, 0, 0, padding))
        targets = self._tensor(columns[:, 1:].ravel())
        logit_offsets = logq_corrections(
            self._tensor(log_p).to(self.precision), self.own_events(positions, rows, columns)
        )
        return softmax_loss(users, items, logit_offsets, targets, self._weights(predicted, periods))

    def positions(self, starts: np.ndarray) -> np.ndarray:
        """[slices, span]: the events of these slices. The stream's end wraps around.

        With a span of 3 in a stream of 10 events, starts [2, 9] give [[2, 3, 4], [9, 0, 1]].
        """
        return (starts[:, None] + np.arange(self.inputs.shape.span)) % len(self.data.events.items)

    def candidates(
        self, positions: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The batch's distinct catalogue rows, each event's column, and which rows are negatives.

        Events on items [[8, 3, 8]] and a uniform draw of 5 give [3, 5, 8] and [[2, 0, 2]].
        A row that only events of weight 0 name is there to be read, and is no negative.
        """
        uniform = random.integers(len(self.data.items.keys), size=self.inputs.shape.uniform)
        drawn = np.concatenate([self.data.events.items[positions].ravel(), uniform])
        rows, columns = np.unique(drawn, return_inverse=True)
        has_weight = self.inputs.types.weights[self.data.events.types[positions].ravel()] > 0
        is_negative = np.zeros(len(rows), bool)
        is_negative[columns[np.append(has_weight, np.ones(len(uniform), bool))]] = True
        return rows, columns[: positions.size].reshape(positions.shape), is_negative

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _log_p(self, rows: np.ndarray) -> np.ndarray:
        if self.estimator:
            return self.estimator.observe(self.data.items.keys[rows])
        return self.data.items.log_p[rows] * (self.inputs.settings.logq == "counts")

    def _sample_queries(
        self, positions: np.ndarray, random: np.random.Generator
    ) -> AttentionBuckets[np.ndarray]:
        users, times = self.data.events.users[positions], self.data.events.times[positions]
        # Events after the stream's end wraps around are not later ones, so they get another user.
        users = users + (positions < positions[:, :1]) * np.int64(1 << 32)
        return sample_queries(
            self.towers.user.bucketizer, users, times, self.inputs.as_of, self.upcoming, random
        )

    def _factors(self, positions: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The candidates' factors as they would be without this batch's events."""
        events = self.data.events
        has_weight = self.inputs.types.weights[events.types[positions]] > 0
        users, own = events.users[positions][has_weight], columns[has_weight]
        return self.data.factors.without(self.data.items.id_rows[rows], users, own)

    def _context(self, positions: np.ndarray, random: np.random.Generator) -> csr_array | None:
        if not len(self.data.context):
            return None
        bags = self.data.events.context.take(positions, len(self.data.context))
        return drop_tokens(bags, CONTEXT_DROPOUT, random)

    def own_events(self, positions: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> OwnEvents:
        """Slices of users [[7, 7, 8], [3, 3, 3]] have the runs [[0, 0, 1], [2, 2, 2]].

        Only a slice's first user can have events before it.
        """
        events, starts = self.data.events, positions[:, 0]
        users = events.users[positions]
        runs = np.cumsum(np.diff(users, prepend=-1) != 0).reshape(users.shape) - 1
        lengths = np.minimum(starts - events.users.searchsorted(users[:, 0]), EARLIER_EVENTS)
        earlier = concat_ranges(starts - lengths, lengths)
        pairs = np.stack([np.repeat(runs[:, 0], lengths), find(rows, events.items[earlier])])
        pairs = pairs[:, pairs[1] >= 0]
        return OwnEvents(*map(self._tensor, (runs, columns, pairs)))

    def _weights(self, positions: np.ndarray, periods: np.ndarray) -> Tensor:
        """Recent events count for more. They are drawn no more often, so p_j is untouched."""
        events = self.data.events
        weights = np.where(events.is_new[positions], 1, OLD_WEIGHT)
        if self.upcoming:
            age = 1 - periods / self.data.popularity.now
            weights = weights * np.exp(-RECENCY * age) * RECENCY / -np.expm1(-RECENCY)
        weights = weights * events.weights[positions] / self.mean_weight
        return self._tensor((weights / len(positions)).astype(np.float32))


def _mean_positive(weights: np.ndarray) -> float:
    """Dividing by it keeps the size of the gradients, in whatever unit the types are weighed."""
    return float(weights.sum(dtype=np.float64) / max(np.count_nonzero(weights), 1)) or 1.0
