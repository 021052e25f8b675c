"""One batch, from slices of the event stream to its loss."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from twotower.features.hardware import fast_precision
from twotower.model.dataset import Dataset
from twotower.model.frequency import StreamingFrequency
from twotower.model.job import Job
from twotower.model.layout import Layout
from twotower.model.loss import corrections, softmax_loss
from twotower.model.questions import ask
from twotower.model.spool import take_bags
from twotower.model.towers import Towers

ID_DROPOUT = 0.5
TOKEN_DROPOUT = 0.25
CONTEXT_DROPOUT = 0.2
RECENCY = 1.5  # the log of how much more the newest event weighs than the oldest
OLD_WEIGHT = 0.15  # of an event that the parent has trained on
PAD = 128


class Objective:
    def __init__(
        self, job: Job, data: Dataset, towers: Towers, estimator: StreamingFrequency | None
    ) -> None:
        self.job, self.data, self.towers, self.estimator = job, data, towers, estimator
        self.upcoming = job.settings.predict == "upcoming"
        self.device = towers.item.bias.device
        self.precision = fast_precision(self.device)

    def __call__(self, starts: np.ndarray, random: np.random.Generator) -> Tensor:
        """The loss of the slices that begin at these places in the stream."""
        places = self.places(starts)
        rows, numbers = self.candidates(places, random)
        predicted = places[:, 1:].ravel()
        periods = self.data.popularity.period(self.data.events["times"][predicted])
        layout = self._lay_out(places, random)
        items = self._item_vectors(rows, random)
        history = functional.embedding(self._tensor(numbers[:, :-1]), items)
        context = self._context(predicted, random)
        with torch.autocast(self.device.type, torch.bfloat16, self.precision == torch.bfloat16):
            users = self.towers.user(history, layout, context).flatten(0, 1)

        # Each query meets the popularity of its own period, within the same matrix product.
        popularity = self._tensor(self.data.popularity.of(rows))
        when = functional.one_hot(self._tensor(periods), popularity.shape[1])
        users = torch.cat([users[:, :-1], users[:, -1:] * when], 1)
        items = torch.cat([items, popularity], 1)

        # Matrix kernels are compiled for each shape, so the candidates are padded to a few sizes.
        padding = -len(rows) % PAD
        log_p = functional.pad(self._tensor(self._log_p(rows)), (0, padding), value=torch.inf)
        items = functional.pad(items, (0, 0, 0, padding))
        targets = self._tensor(numbers[:, 1:].ravel())
        added = corrections(log_p.to(self.precision), targets, *self._own(places, numbers))
        return softmax_loss(users, items, added, targets, self._weights(predicted, periods))

    def places(self, starts: np.ndarray) -> np.ndarray:
        """[slices, span]: the events of these slices. The stream's end wraps around."""
        return (starts[:, None] + np.arange(self.job.shape.span)) % len(self.data.events["items"])

    def candidates(
        self, places: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The batch's distinct catalogue rows, and each event's number among them."""
        uniform = random.integers(len(self.data.items["keys"]), size=self.job.shape.uniform)
        drawn = np.concatenate([self.data.events["items"][places].ravel(), uniform])
        rows, numbers = np.unique(drawn, return_inverse=True)
        return rows, numbers[: places.size].reshape(places.shape)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _log_p(self, rows: np.ndarray) -> np.ndarray:
        if self.estimator:
            return self.estimator.observe(self.data.items["keys"][rows])
        return self.data.items["log_p"][rows] * (self.job.settings.logq == "counts")

    def _lay_out(self, places: np.ndarray, random: np.random.Generator) -> Layout:
        users, times = self.data.events["users"][places], self.data.events["times"][places]
        users = users + (places < places[:, :1]) * np.int64(1 << 32)  # wrapped: another user
        layout = ask(users, times, self.job.as_of, self.upcoming, random)
        return Layout(*(part.to(self.device) for part in layout))

    def _item_vectors(self, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        """Ids are often dropped, so that the rest learns to stand alone, as for new items."""
        tower = self.towers.item
        bags = take_bags(self.data.items, rows, len(tower.table.weight))
        has_more = np.repeat(np.diff(bags.indptr), np.diff(bags.indptr)) > 1
        has_more |= bool(self.data.features.widths)
        chance = np.where(bags.indices < tower.tokens, TOKEN_DROPOUT, ID_DROPOUT) * has_more
        vectors = self._tensor(self.data.items["vectors"][rows]).float()
        return tower(_drop(bags, chance, random), vectors)

    def _context(self, places: np.ndarray, random: np.random.Generator) -> csr_array | None:
        if not len(self.data.context):
            return None
        bags = take_bags(self.data.events, places, len(self.data.context))
        return _drop(bags, CONTEXT_DROPOUT, random)

    def _own(self, places: np.ndarray, numbers: np.ndarray) -> tuple[Tensor, Tensor]:
        """Pairs of a query and its user's events in the slice: all, and those already seen."""
        users = self.data.events["users"][places]
        slices, queries, events = np.nonzero(users[:, 1:, None] == users[:, None])
        own = np.stack([slices * self.job.shape.history + queries, numbers[slices, events]])
        return self._tensor(own), self._tensor(own[:, (events <= queries) & self.job.exclude_seen])

    def _weights(self, places: np.ndarray, periods: np.ndarray) -> Tensor:
        """Recent events count for more. They are drawn no more often, so p_j is untouched."""
        events = self.data.events
        weights = np.where(events["new"][places], 1, OLD_WEIGHT)
        if self.upcoming:
            age = 1 - periods / self.data.popularity.now
            weights = weights * np.exp(-RECENCY * age) * RECENCY / -np.expm1(-RECENCY)
        if self.job.exclude_seen:
            weights = weights * ~events["repeats"][places]
        return self._tensor((weights / len(places)).astype(np.float32))


def _drop(bags: csr_array, chance: np.ndarray | float, random: np.random.Generator) -> csr_array:
    bags.data *= random.random(bags.nnz) >= chance
    bags.eliminate_zeros()
    return bags
